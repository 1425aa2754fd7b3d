// Looking a caller up, and acting on them.

import { bar, button, byId, call, explain, field, make, nameOf, now, span } from './common.js';

/** @import { Decree, Limit, Who } from './common.js' */
/**
 * @typedef {{capacity: number, remaining: number, retry_after: number, full_after: number,
 *   banned_for: ?number, this_instance_only: boolean}} Usage
 * @typedef {{limit: string, mode: string, allowance: string, unit: string, source: string, usage: ?Usage,
 *   used: ?number}} Standing
 * @typedef {{who: Who, plan: ?string, address_rule: ?string, limits: Standing[], decrees: Decree[],
 *   skipped: {limit: string, needs: string}[], notes: string[],
 *   refusals: {limit: string, caller: Who[], count: number, last: number}[]}} Inspection
 */

/** @type {{who: Who, parts: Record<string, string>} | undefined} */
let subject;
/** @type {Limit[]} */
let limits = [];
/** @type {string[]} About the last change, until they have been shown. */
let warnings = [];

/** @param {Limit[]} current */
export function knowLimits(current) {
  limits = current;
}

/** @param {Who} who */
export function lookUp(who) {
  [[field('kind').value, field('name').value]] = Object.entries(who);
  field('parts').value = '';
  search();
  byId('search').scrollIntoView({ block: 'nearest' });
}

export function search() {
  const pairs = field('parts')
    .value.split(/\s*,\s*/)
    .filter(Boolean);
  const parts = Object.fromEntries(pairs.map((pair) => [...pair.split(/=(.*)/), ''].slice(0, 2)));
  subject = { who: { [field('kind').value]: field('name').value.trim() }, parts };
  return inspect();
}

async function inspect() {
  const asked = subject;
  if (!asked) return;
  try {
    /** @type {Inspection} */
    const inspection = await call('inspect', asked);
    if (asked !== subject) return;
    // From here on a key is known by its digest, and is off the screen.
    asked.who = inspection.who;
    if (inspection.who.api_key) field('name').value = inspection.who.api_key;
    show(inspection, asked.parts);
  } catch (error) {
    byId('caller').replaceChildren(make('p', 'error', explain(error)));
  }
}

/** @param {Inspection} inspection @param {Record<string, string>} parts */
function show(inspection, parts) {
  const { who, plan, address_rule, limits: standings, skipped, decrees, refusals } = inspection;
  const reset = () =>
    ask(`Reset ${nameOf(who)}`, 'Clears their own usage and bans, not shared ones.', [], () =>
      call('reset', { who, parts }),
    );
  const block = () =>
    ask(`Block ${nameOf(who)}`, 'All their requests get 403.', terms('1h'), (form) =>
      call('block', { who, ...form }),
    );
  const notes = [
    ...warnings.splice(0),
    ...inspection.notes,
    ...refusals
      .slice(0, 3)
      .map(
        (it) =>
          `Refused ${it.count}× by ${it.limit} at ${nameOf(it.caller.at(-1) ?? who)}, last ${span(now() - it.last)} ago.`,
      ),
    ...skipped.map((it) => `${it.limit} also needs ${it.needs}=…`),
  ];
  field('parts').hidden = !skipped.length && !inspection.notes.length && !field('parts').value;
  byId('caller').replaceChildren(
    make(
      'div',
      'heading',
      make(
        'div',
        'grow',
        make('strong', '', nameOf(who)),
        plan && make('span', 'pill admitted', plan),
        address_rule && make('span', 'pill would', address_rule),
      ),
      make(
        'div',
        'actions',
        button('', reset, 'Reset'),
        button('', () => override(who), 'Override'),
        button('danger', block, 'Block'),
      ),
    ),
    ...decrees.map(decreeRow),
    ...standings.map(standingRow),
    ...notes.map((note) => make('p', 'muted', note)),
  );
}

/**
 * @param {number} units
 * @param {string} unit
 */
function amount(units, unit) {
  if (unit === 'dollars') {
    const style = { style: 'currency', currency: 'USD', maximumFractionDigits: 6 };
    return (units / 1e6).toLocaleString('en', /** @type {Intl.NumberFormatOptions} */ (style));
  }
  return units.toLocaleString('en') + (unit === 'requests' ? '' : ` ${unit.replace('_', ' ')}`);
}

/** @param {Standing} standing */
function standingRow({ limit, mode, allowance, unit, source, usage, used }) {
  const name = make(
    'span',
    '',
    make('strong', '', limit),
    mode !== 'enforce' && make('span', 'pill would', mode),
  );
  const origin = make('p', 'muted', `${allowance} · ${source}`);
  if (used !== null) origin.textContent = `${amount(used, unit)} used · ${allowance}`;
  if (!usage) return make('div', 'row', make('div', 'grow', name, origin));
  const wait = usage.banned_for
    ? `banned for ${span(usage.banned_for)}`
    : `refused for ${span(usage.retry_after)}`;
  const left = `${amount(usage.remaining, unit)} of ${amount(usage.capacity, unit)} left`;
  const state = usage.retry_after
    ? make('span', 'refused', wait)
    : left + (usage.this_instance_only ? ' here' : '');
  if (usage.full_after) origin.append(` · full in ${span(usage.full_after)}`);
  const meter = make('div', 'meter', bar('admitted', usage.remaining / usage.capacity));
  return make(
    'div',
    'row',
    make('div', 'grow', make('div', 'between', name, state), meter, origin),
  );
}

/** @param {Decree} decree */
export function decreeRow({ who, limit, numbers, reason, expires }) {
  const given = [
    numbers?.rate,
    numbers?.burst && `burst ${numbers.burst}`,
    numbers?.concurrency && `${numbers.concurrency} in flight`,
  ];
  const what = limit
    ? make('span', 'pill admitted', `${limit}: ${given.filter(Boolean).join(', ')}`)
    : make('span', 'pill refused', 'blocked');
  const end = () =>
    ask(`End the ${limit ? 'override' : 'block'} for ${nameOf(who)}`, reason, [], () =>
      limit ? call('override/remove', { who, limit }) : call('unblock', { who }),
    );
  const details = make('p', 'muted', `${reason} · ends in ${span(expires - now())}`);
  return make(
    'div',
    'row',
    make('div', 'grow', make('strong', '', nameOf(who)), what, details),
    button('quiet', end, 'End'),
  );
}

/** @param {Who} who */
function override(who) {
  const select = make('select', '', ...limits.map((limit) => new Option(limit.name)));
  select.name = 'limit';
  const fields = [
    make('label', '', 'Limit', select),
    input('Rate, or requests in flight', 'amount', { placeholder: '1000/min', required: true }),
    input('Burst', 'burst', { type: 'number', min: '1', placeholder: "The rate's count" }),
    ...terms('24h'),
  ];
  ask(
    `Override for ${nameOf(who)}`,
    'Other numbers, for a while.',
    fields,
    ({ limit, amount, burst, ...rest }) => {
      const slots = limits.find((it) => it.name === limit)?.concurrency && /^\d+$/.test(amount);
      const numbers = slots
        ? { concurrency: Number(amount) }
        : { rate: amount, burst: burst ? Number(burst) : null };
      return call('override', { who, limit, numbers, ...rest });
    },
  );
}

/** @param {string} duration */
const terms = (duration) => [
  input('For', 'duration', { value: duration, required: true }),
  input('Reason', 'reason', { required: true }),
];

/** @param {string} label @param {string} name @param {Partial<HTMLInputElement>} properties */
function input(label, name, properties) {
  return make(
    'label',
    '',
    label,
    Object.assign(make('input', ''), { name, autocomplete: 'off', ...properties }),
  );
}

/**
 * Asks for confirmation, and stays open to say why if the change is refused.
 * @param {string} title @param {string} note @param {HTMLElement[]} fields
 * @param {(form: Record<string, string>) => Promise<{warnings?: string[]}>} change
 */
function ask(title, note, fields, change) {
  const dialog = /** @type {HTMLDialogElement} */ (byId('dialog'));
  const form = /** @type {HTMLFormElement} */ (byId('change'));
  byId('change-title').textContent = title;
  byId('change-note').textContent = note;
  byId('change-error').textContent = '';
  byId('confirm').textContent = title.split(' ')[0];
  byId('change-fields').replaceChildren(...fields);
  byId('cancel').onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      const reply = await change(
        Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])),
      );
      warnings = reply.warnings ?? [];
      dialog.close();
      await inspect();
    } catch (error) {
      byId('change-error').textContent = explain(error);
    }
  };
  dialog.showModal();
}
