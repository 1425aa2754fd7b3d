// The dialogs in which an operator changes something.

import { byId, call, explain, field, fleet, make, nameOf, Refused } from './common.js';

/** @import { Decree, Parts, Skipped, Who } from './common.js' */
/** @typedef {{limit: string, shared_by: string, command: string}} LeftAlone */
/** @typedef {{warnings: string[], unfinished?: boolean}} Outcome */

/** @param {Who} who @param {Parts} parts @param {Skipped[]} skipped */
export function reset(who, parts, skipped) {
  const asked = new Set();
  /** @param {Skipped[]} lacking */
  const inputsFor = (lacking) =>
    lacking.flatMap(({ needs }) => {
      if (asked.has(needs)) return [];
      asked.add(needs);
      const limits = lacking.filter((it) => it.needs === needs).map((it) => it.limit);
      return input(`${needs}, to clear ${limits.join(', ')}`, needs, {});
    });
  const note = 'Clears their own usage and bans, not shared ones.';
  ask(`Reset ${nameOf(who, parts)}`, note, inputsFor(skipped), async (form) => {
    const given = Object.fromEntries(Object.entries(form).filter(([, value]) => value));
    /** @type {{limits: string[], skipped: Skipped[], left_alone: LeftAlone[]}} */
    const reply = await call('reset', { who, parts: { ...parts, ...given } });
    byId('change-fields').append(...inputsFor(reply.skipped));
    const left = [
      ...reply.skipped.map((it) => `Not cleared: ${it.limit}, which needs ${it.needs}.`),
      ...reply.left_alone.map(
        (it) => `Not cleared: ${it.limit}, shared by ${it.shared_by}. To clear it: ${it.command}`,
      ),
    ];
    return {
      warnings: left.length ? [`Cleared ${reply.limits.join(', ')}.`, ...left] : [],
      unfinished: reply.skipped.length > 0,
    };
  });
}

/** @param {Who} who @param {string[]} limits @param {boolean} banned */
export function override(who, limits, banned) {
  const select = make('select', '', ...limits.map((limit) => new Option(limit)));
  select.name = 'limit';
  const fields = [
    make('label', '', 'Limit', select),
    input('Rate, or requests in flight', 'amount', { placeholder: '1000/min', required: true }),
    input('Burst', 'burst', { type: 'number', min: '1', placeholder: "The rate's count" }),
    ...terms('24h'),
  ];
  const note = banned
    ? 'They are banned, and a ban outlasts new numbers. Reset them to end it.'
    : 'Other numbers, for a while.';
  ask(`Override for ${nameOf(who)}`, note, fields, ({ limit, amount, burst, ...rest }) => {
    const slots = fleet.limits.find((it) => it.name === limit)?.concurrency && /^\d+$/.test(amount);
    const numbers = slots
      ? { concurrency: Number(amount) }
      : { rate: amount, burst: burst ? Number(burst) : null };
    return call('override', { who, limit, numbers, ...rest });
  });
}

/** @param {Who} [who] Without it, the dialog asks whom. */
export function block(who) {
  const kinds = [...field('kind').children].map((option) => option.cloneNode(true));
  const naming = [
    make('label', '', 'Kind', Object.assign(make('select', '', ...kinds), { name: 'kind' })),
    input('Who', 'name', { placeholder: 'A name, an address or 203.0.113.0/24', required: true }),
  ];
  ask(
    `Block ${who ? nameOf(who) : 'a caller or a range'}`,
    'All their requests get 403.',
    [...(who ? [] : naming), ...terms('1h')],
    ({ kind, name, ...rest }) => call('block', { who: who ?? { [kind]: name }, ...rest }),
  );
}

/** @param {Decree} decree */
export function end({ who, limit, reason }) {
  ask(`End the ${limit ? 'override' : 'block'} for ${nameOf(who)}`, reason, [], async () => {
    /** @type {Outcome[]} */
    const ended = await (limit
      ? call('override/remove', { who, limit })
      : call('unblock', { who }));
    return { warnings: ended.flatMap((it) => it.warnings) };
  });
}

/** @param {string} name */
export function dismiss(name) {
  ask(`Dismiss ${name}`, 'Ends the warning about this instance, for everyone.', [], async () => {
    await call('dismiss', { name });
    return { warnings: [] };
  });
}

/** @param {string} duration */
const terms = (duration) => [
  input('For', 'duration', { value: duration, required: true }),
  input('Reason', 'reason', { required: true }),
];

/** @param {string} label @param {string} name @param {Partial<HTMLInputElement>} properties */
function input(label, name, properties) {
  const element = Object.assign(make('input', ''), { name, autocomplete: 'off', ...properties });
  return make('label', '', label, element);
}

/**
 * Asks for confirmation, and stays open if the change is refused or comes with warnings.
 * @param {string} title @param {string} note @param {HTMLElement[]} fields
 * @param {(form: Record<string, string>) => Promise<Outcome>} change
 */
function ask(title, note, fields, change) {
  const dialog = /** @type {HTMLDialogElement} */ (byId('dialog'));
  const form = /** @type {HTMLFormElement} */ (byId('change'));
  const [confirm, cancel] = [field('confirm'), field('cancel')];
  const verb = title.split(' ')[0];
  /** @param {boolean} busy */
  const setBusy = (busy) => {
    confirm.disabled = cancel.disabled = busy;
    confirm.textContent = busy ? 'Sending…' : verb;
  };
  const clearOutcome = () => {
    for (const id of ['change-error', 'change-warnings']) byId(id).replaceChildren();
  };
  /** @param {Outcome} outcome */
  const warn = ({ warnings, unfinished }) => {
    byId('change-warnings').append(...warnings.map((warning) => make('p', '', warning)));
    cancel.textContent = 'Close';
    if (unfinished) return;
    byId('change-note').textContent = 'Done, but:';
    byId('change-fields').replaceChildren();
    confirm.hidden = true;
  };

  // A change that is still on its way needs the dialog for its answer.
  if (confirm.disabled) return dialog.showModal();
  byId('change-title').textContent = title;
  byId('change-note').textContent = note;
  byId('change-fields').replaceChildren(...fields);
  cancel.textContent = 'Cancel';
  confirm.hidden = false;
  setBusy(false);
  clearOutcome();
  cancel.onclick = () => dialog.close();
  const opener = document.activeElement;
  const list = /** @type {?HTMLElement} */ (opener?.closest('[tabindex="-1"]'));
  dialog.onclose = () => {
    if (dialog.open) return;
    byId('change-fields').replaceChildren();
    // A refresh may have removed the button that opened the dialog.
    if (!opener?.isConnected) list?.focus({ preventScroll: true });
  };
  dialog.oncancel = (event) => {
    if (confirm.disabled) event.preventDefault();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const entries = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    setBusy(true);
    clearOutcome();
    try {
      const outcome = await change(Object.fromEntries(entries));
      if (!outcome.warnings.length) return dialog.close();
      warn(outcome);
    } catch (error) {
      const doubt = error instanceof Refused ? '' : ' The change may have been made all the same.';
      byId('change-error').textContent = explain(error) + doubt;
    } finally {
      setBusy(false);
      dispatchEvent(new Event('changed'));
    }
    if (!dialog.open) dialog.showModal();
    (form.querySelector('input') ?? cancel).focus();
  };
  dialog.showModal();
}
