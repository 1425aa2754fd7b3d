// Looking a caller up, and their card.

import { block, end, override, reset } from './changes.js';
import {
  amount,
  bar,
  button,
  byId,
  call,
  explain,
  field,
  fill,
  fleet,
  isRange,
  keyed,
  make,
  nameOf,
  now,
  Refused,
  span,
} from './common.js';
import { clearDays, showDays } from './days.js';

/** @import { Child, Decree, Parts, Skipped, Who } from './common.js' */
/**
 * @typedef {{capacity: number, remaining: number, retry_after: number, full_after: number,
 *   banned_for: ?number, this_instance_only: boolean}} Usage
 * @typedef {{limit: string, mode: string, allowance: string, unit: string, recorded: boolean,
 *   source: string, usage: ?Usage, used: ?number}} Standing
 * @typedef {{who: Who, tenant: ?string, plan: ?string, address_rule: ?string, limits: Standing[],
 *   decrees: Decree[], skipped: Skipped[], notes: string[], overridable: string[],
 *   unknown_key: boolean, refusals: {limit: string, caller: Who[]}[],
 *   refusal_totals: Record<string, {count: number, last: number}>}} Inspection
 */

const ADDRESSES_SHOWN = 3;

/** @type {{who: Who, parts: Parts} | undefined} */
let subject;
let latestRequest = 0;

/** @param {Who} who */
export function lookUp(who) {
  [[field('kind').value, field('name').value]] = Object.entries(who);
  field('parts').value = '';
  search();
  byId('search').scrollIntoView({ block: 'nearest' });
}

export function search() {
  const pairs = field('parts')
    .value.trim()
    .split(/\s*,\s*/)
    .filter(Boolean);
  const parts = Object.fromEntries(pairs.map((pair) => [...pair.split(/=(.*)/), ''].slice(0, 2)));
  subject = { who: { [field('kind').value]: field('name').value.trim() }, parts };
  fill('caller', [], 'Looking…');
  clearDays();
  return refreshCaller();
}

export async function refreshCaller() {
  if (!subject) return;
  const { who, parts } = subject;
  const request = ++latestRequest;
  try {
    /** @type {Inspection} */
    const inspection = await call('inspect', subject);
    if (request !== latestRequest) return;
    // A key leaves the screen. It is still sent, since the lookup cannot be asked about a digest.
    if (field('name').value.trim() === who.api_key) field('name').value = inspection.who.api_key;
    show(inspection, parts);
  } catch (error) {
    if (request !== latestRequest) return;
    // A block needs no inspection, so it works on a range, and without Redis.
    const canBlock = isRange(who) || (error instanceof Refused && error.status === 503);
    const actions = [canBlock && button('danger', () => block(who), 'Block')];
    fill('caller', [heading(nameOf(who), [], actions), make('p', 'error', explain(error))]);
  }
}

/** @param {string} name @param {Child[]} pills @param {Child[]} actions */
function heading(name, pills, actions) {
  const buttons = actions.map((it) => it instanceof HTMLElement && keyed(it.textContent, it));
  return make(
    'div',
    'heading',
    make('div', 'names', make('strong', '', name), ...pills),
    fleet.canChange && make('div', 'actions', ...buttons),
  );
}

/** @param {Inspection} inspection @param {Parts} parts */
function show(inspection, parts) {
  const { who, tenant, plan, address_rule, decrees, notes, overridable, unknown_key } = inspection;
  // No request is counted under an unknown key, so its buckets would always look full.
  const { limits, skipped } = unknown_key ? { limits: [], skipped: [] } : inspection;
  const banned = limits.some((it) => it.mode === 'enforce' && it.usage?.banned_for);
  const blocks = decrees.filter((it) => !it.limit);
  const onlyKeys = !who.api_key && blocks.every((it) => it.who.api_key);
  const pills = [
    blocks.length > 0 && make('span', 'pill refused', onlyKeys ? 'key blocked' : 'blocked'),
    unknown_key && make('span', 'pill refused', 'unknown'),
    address_rule && make('span', 'pill would', address_rule),
    !who.tenant && tenant && make('span', 'pill admitted', `tenant ${tenant}`),
    plan && make('span', 'pill admitted', plan),
  ];
  const actions = [
    !unknown_key && button('', () => reset(who, parts, skipped), 'Reset'),
    !unknown_key &&
      overridable.length > 0 &&
      button('', () => override(who, overridable, banned), 'Override'),
    button('danger', () => block(who), 'Block'),
  ];
  if (skipped.length || notes.length) field('parts').hidden = false;
  fill('caller', [
    heading(nameOf(who, parts), pills, actions),
    ...notes.map((note) => keyed(note, make('p', 'note would', note))),
    ...decrees.map(decreeRow),
    ...limits.map((it) => keyed(it.limit, standingRow(it))),
    ...refusalNotes(inspection),
    ...skipped.map((it) => make('p', 'muted', `${it.limit} also needs ${it.needs}=…`)),
  ]);

  // Days are kept for tenants and users, so a key has its tenant's.
  const owner = who.tenant || who.user ? who : tenant && { tenant };
  const recorded = limits.filter((it) => it.recorded);
  if (owner) showDays(owner, recorded);
}

/** @param {Inspection} inspection */
function refusalNotes({ refusal_totals, refusals }) {
  return Object.entries(refusal_totals).map(([limit, { count, last }]) => {
    const names = refusals.filter((it) => it.limit === limit).flatMap((it) => it.caller);
    const addresses = [...new Set(names.filter((it) => it.ip).map((it) => nameOf(it)))].sort();
    const more = addresses.length > ADDRESSES_SHOWN ? ' and elsewhere' : '';
    const note = make(
      'p',
      'muted',
      make('strong', '', `Refused ${count}× by ${limit}`),
      addresses.length > 0 && ` at ${addresses.slice(0, ADDRESSES_SHOWN).join(', ')}${more}`,
      `, last ${span(now() - last)} ago.`,
    );
    return keyed(`refusals ${limit}`, note);
  });
}

/** @param {Standing} standing */
function standingRow({ limit, mode, allowance, unit, source, usage, used }) {
  const enforced = mode === 'enforce';
  const name = make(
    'span',
    'names',
    make('strong', '', limit),
    !enforced && make('span', 'pill would', mode),
  );
  const origin = make('p', 'muted', `${allowance} · ${source}`);
  if (used !== null) origin.textContent = `${amount(used, unit)} used · ${allowance}`;
  if (!usage) return make('div', 'row', make('div', 'grow', name, origin));
  const [ban, refusal] = enforced ? ['banned', 'refused'] : ['would ban', 'would refuse'];
  const wait = usage.banned_for
    ? `${ban} for ${span(usage.banned_for)}`
    : `${refusal} for ${span(usage.retry_after)}`;
  const left = `${amount(usage.remaining, unit)} of ${amount(usage.capacity, unit)} left`;
  const state = usage.retry_after
    ? make('span', enforced ? 'refused' : 'would', wait)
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
export function decreeRow(decree) {
  const { who, limit, numbers, reason, expires } = decree;
  const given = [
    numbers?.rate,
    numbers?.burst && `burst ${numbers.burst}`,
    numbers?.concurrency && `${numbers.concurrency} in flight`,
  ];
  const what = limit
    ? make('span', 'pill admitted', `${limit}: ${given.filter(Boolean).join(', ')}`)
    : make('span', 'pill refused', 'blocked');
  const details = make('p', 'muted', reason, ` · ends in ${span(expires - now())}`);
  const row = make(
    'div',
    'row',
    make('div', 'grow', make('div', 'names', make('strong', '', nameOf(who)), what), details),
    fleet.canChange && button('quiet', () => end(decree), 'End'),
  );
  return keyed([who, limit], row);
}
