// The chart of a caller's recorded days.

import { amount, button, byId, call, explain, make, nameOf } from './common.js';

/** @import { Who } from './common.js' */
/**
 * @typedef {{day: string, units: number, refused: number}} Day
 * @typedef {{rows: Day[], next: ?number, from: string, to: string}} Page
 * @typedef {{limit: string, unit: string}} Recorded
 */

const DAYS = 30;
const DAY_MS = 86_400_000;

/** What the charts are of. Reading them is costly, so it is done only when this changes. */
let shown = '';

export function clearDays() {
  shown = '';
  byId('days').replaceChildren();
}

/** @param {Who} who @param {Recorded[]} limits */
export async function showDays(who, limits) {
  const wanted = JSON.stringify([who, limits.map((it) => it.limit)]);
  if (wanted === shown) return;
  shown = wanted;
  const retry = () => {
    clearDays();
    showDays(who, limits);
  };
  const charts = await Promise.all(
    limits.map(async (it) => chart(who, it, await daysOf(who, it.limit))),
  ).catch((error) => [
    make('p', 'error', `The recorded days cannot be read: ${explain(error)}`),
    button('', retry, 'Try again'),
  ]);
  if (wanted === shown) byId('days').replaceChildren(...charts);
}

/** @param {number} time */
const date = (time) => new Date(time).toISOString().slice(0, 10);

/**
 * Every day up to the limit's own today, with or without usage.
 * @param {Who} who @param {string} limit
 */
async function daysOf(who, limit) {
  const query = { who, limit, by_day: true, from: date(Date.now() - DAYS * DAY_MS) };
  /** @type {Page} */
  let page = await call('usage', query);
  const rows = [...page.rows];
  while (page.next !== null) {
    page = await call('usage', { ...query, to: page.to, page: page.next });
    rows.push(...page.rows);
  }
  return Array.from({ length: DAYS }, (_, nth) => {
    const day = date(Date.parse(page.to) - (DAYS - 1 - nth) * DAY_MS);
    // A tenant has a row for each user.
    const own = rows.filter((row) => row.day === day);
    return { day, units: total(own, 'units'), refused: total(own, 'refused') };
  });
}

/** @param {Day[]} days @param {'units' | 'refused'} what */
const total = (days, what) => days.reduce((sum, day) => sum + day[what], 0);

/** @param {Who} who @param {Recorded} recorded @param {Day[]} days */
function chart(who, { limit, unit }, days) {
  /** @param {number} units @param {number} refused */
  const figures = (units, refused) =>
    `${amount(units, unit)} used${refused ? `, ${amount(refused, 'requests')} refused` : ''}`;
  const peak = Math.max(...days.map((day) => day.units));
  const columns = days.map(({ day, units, refused }) => {
    const column = make('div', refused ? 'refused' : 'admitted', make('div', ''));
    const words = `${day}: ${figures(units, refused)}`;
    const height = units || refused ? `max(2px, ${(units / (peak || 1)) * 100}%)` : '0';
    column.style.setProperty('--height', height);
    return Object.assign(column, { title: words, ariaLabel: words, role: 'img' });
  });
  const time = new Date().toLocaleTimeString([], { timeStyle: 'short' });
  const sum = figures(total(days, 'units'), total(days, 'refused'));
  return make(
    'figure',
    '',
    make('figcaption', 'between', make('strong', '', `${limit}, by day`), make('span', '', sum)),
    make('p', 'muted', `${nameOf(who)} · busiest day ${amount(peak, unit)} · as of ${time}`),
    make('div', 'columns', ...columns),
    make(
      'p',
      'between muted',
      make('span', '', days[0].day),
      total(days, 'refused') > 0 && make('span', 'refused', '● had refusals'),
      make('span', '', days[DAYS - 1].day),
    ),
  );
}
