// The parts of the page that refresh by themselves.

import { decreeRow, lookUp } from './caller.js';
import { dismiss } from './changes.js';
import {
  bar,
  button,
  byId,
  field,
  fill,
  fleet,
  keyed,
  make,
  nameOf,
  now,
  number,
  setText,
  span,
} from './common.js';

/** @import { Decree, Instance, Limit, Missing, Ranked, Rates, Status, Top } from './common.js' */

const SAMPLES = 60;
const RANKS_SHOWN = 8;
const DECREES_SHOWN = 50;
const SVG = 'http://www.w3.org/2000/svg';
/** @type {[keyof Rates, string][]} */
const SERIES = [
  ['admitted', 'admitted'],
  ['refused', 'refused'],
  ['would_refuse', 'would'],
];

/** @type {Map<string, Rates[]>} */
const history = new Map();
/** @type {Decree[]} */
let decrees = [];

/** @param {Status} status */
export function showStatus(status) {
  const { instances, missing, limits } = status;
  showHealth(...health(status));
  setText('store', `Counting in ${status.store}`);
  fill(
    'limits',
    limits.map((it) => keyed(it.name, limitRow(it))),
    'The config has no limits.',
  );
  fill('instances', [
    ...missing.map((it) => keyed(it.id, missingRow(it))),
    ...instances.map((it) => keyed(it.id, instanceRow(it, hasOddConfig(it, instances)))),
  ]);
}

/**
 * Only instances with the same front ends are meant to have the same config.
 * @param {Instance} instance @param {Instance[]} instances
 */
function hasOddConfig({ front_ends, config_digest }, instances) {
  const peers = instances.filter((it) => !it.silent && it.front_ends.join() === front_ends.join());
  return peers.some((it) => it.config_digest !== config_digest);
}

/** @param {Status} status @returns {[string, string]} */
function health({ instances, missing, incomplete, configs_differ }) {
  if (incomplete || instances.some((it) => it.fallback)) return ['refused', 'Redis is unavailable'];
  const [gone, ...others] = [...missing, ...instances.filter((it) => it.silent)];
  if (gone) {
    const more = others.length ? ` and ${others.length} more` : '';
    return ['refused', `${gone.name}${more} stopped reporting`];
  }
  if (instances.some((it) => it.problems.length)) return ['refused', 'Needs attention'];
  if (configs_differ) return ['would', 'Configs differ'];
  return [
    'good',
    `${instances.length} ${instances.length === 1 ? 'instance' : 'instances'} healthy`,
  ];
}

/** @param {Instance} instance */
function stateOf({ silent, fallback, problems, draining }) {
  if (silent) return ['refused', 'silent'];
  if (fallback) return ['refused', 'fallback'];
  if (problems.length) return ['refused', 'attention'];
  return draining ? ['would', 'draining'] : ['good', 'ok'];
}

/** @param {string} tone @param {string} words */
export function showHealth(tone, words) {
  setText('health', words);
  Object.assign(byId('health'), { className: `pill ${tone}`, hidden: false });
}

/** @param {Limit} limit */
function limitRow({ name, mode, description, rates }) {
  const samples = [...(history.get(name) ?? []), rates].slice(-SAMPLES);
  history.set(name, samples);
  const enforced = mode === 'enforce';
  /** @param {string} tone @param {number} rate */
  const figure = (tone, rate) => make('div', `figure ${rate ? tone : 'zero'}`, number(rate));
  return make(
    'div',
    'row limit',
    make(
      'div',
      'grow',
      make('div', 'names', make('strong', '', name), !enforced && make('span', 'pill would', mode)),
      make('p', 'muted', description),
    ),
    chart(samples),
    figure('admitted', rates.admitted),
    enforced ? figure('refused', rates.refused) : figure('would', rates.would_refuse),
  );
}

/** @param {Rates[]} samples */
function chart(samples) {
  const svg = document.createElementNS(SVG, 'svg');
  svg.setAttribute('class', 'chart');
  svg.setAttribute('viewBox', `0 -4 ${SAMPLES - 1} 108`);
  svg.setAttribute('preserveAspectRatio', 'none');
  svg.setAttribute('aria-hidden', 'true');
  const peak = Math.max(1, ...samples.flatMap(Object.values));
  const start = SAMPLES - samples.length;
  for (const [key, tone] of SERIES) {
    if (key !== 'admitted' && samples.every((rates) => !rates[key])) continue;
    const line = samples
      .map((rates, nth) => `${start + nth},${100 - (rates[key] / peak) * 100}`)
      .join(' ');
    for (const [shape, points] of [
      ['polygon', `${start},100 ${line} ${SAMPLES - 1},100`],
      ['polyline', line],
    ]) {
      const element = svg.appendChild(document.createElementNS(SVG, shape));
      element.setAttribute('class', tone);
      element.setAttribute('points', points);
    }
  }
  return svg;
}

/** @param {Missing} instance */
function missingRow({ name, last_seen }) {
  const details = make('p', 'muted', `Last heard from ${span(now() - last_seen)} ago`);
  return make(
    'div',
    'row',
    make('div', 'grow', make('strong', '', name), details),
    fleet.canChange && button('quiet', () => dismiss(name), 'Dismiss'),
    make('span', 'pill refused', 'missing'),
  );
}

/** @param {Instance} instance @param {boolean} configsDiffer */
function instanceRow(instance, configsDiffer) {
  const [tone, state] = stateOf(instance);
  const problems = instance.problems.map((problem) => make('p', 'error', problem));
  const upstreams = instance.upstreams.map(({ address, problem }) =>
    make('span', problem ? 'refused' : '', `${address} ${problem ?? 'ok'}`),
  );
  const latency = instance.redis_latency_ms;
  const config = make('span', configsDiffer ? 'would' : '', `config ${instance.config_digest}`);
  const details = make(
    'p',
    'muted',
    `${instance.front_ends.join(', ')} · v${instance.version} · `,
    config,
    ` · up ${span(now() - instance.started)}`,
    latency !== null && ` · Redis ${latency.toFixed(1)} ms`,
  );
  return make(
    'div',
    'row',
    make(
      'div',
      'grow',
      make('strong', '', instance.name),
      details,
      upstreams.length > 0 && make('p', 'muted names', 'Upstreams:', ...upstreams),
      ...problems,
    ),
    make('span', `pill ${tone}`, state),
  );
}

/** @param {Top} top */
export function showTop(top) {
  const select = field('top-limit');
  const names = fleet.limits.map((limit) => limit.name);
  const offered = [...select.children].slice(1).map((option) => option.textContent);
  if (offered.join() !== names.join()) {
    select.replaceChildren(new Option('All limits', ''), ...names.map((name) => new Option(name)));
  }
  select.hidden = !names.length;
  setText('top-span', `last ${top.minutes} minutes`);

  const chosen = fleet.limits.filter((limit) => !select.value || limit.name === select.value);
  /** @param {'heaviest' | 'most_refused'} list @param {Limit[]} limits */
  const rows = (list, limits) =>
    limits
      .flatMap((limit) => (top.limits[limit.name]?.[list] ?? []).map((it) => ({ ...it, limit })))
      .sort((a, b) => b.requests - a.requests);

  // One request can count on several limits, so a caller has their largest count and not the sum.
  const seen = new Set();
  const heaviest = rows('heaviest', chosen).filter(({ who }) => {
    const name = JSON.stringify(who);
    return !seen.has(name) && seen.add(name);
  });
  fill(
    'heaviest',
    ranking(heaviest, () => ['admitted', '']),
    'No requests yet.',
  );

  // Real refusals come first, so that a noisy trial cannot hide them.
  const enforced = chosen.filter((limit) => limit.mode === 'enforce');
  const trials = chosen.filter((limit) => limit.mode !== 'enforce');
  const refused = [...rows('most_refused', enforced), ...rows('most_refused', trials)];
  /** @param {Limit} limit @returns {[string, string]} */
  const cause = ({ name, mode }) =>
    mode === 'enforce' ? ['refused', `by ${name}`] : ['would', `${name} would refuse`];
  fill('most-refused', ranking(refused, cause), 'Nobody.');
}

/**
 * @param {(Ranked & {limit: Limit})[]} rows
 * @param {(limit: Limit) => [string, string]} describe Gives a row's tone and remark.
 */
function ranking(rows, describe) {
  const shown = rows.slice(0, RANKS_SHOWN);
  const most = Math.max(...shown.map((row) => row.requests));
  return shown.map(({ who, requests, limit }) => {
    const [tone, remark] = describe(limit);
    const row = button(
      'ranked',
      () => lookUp(who),
      bar(`fill ${tone}`, requests / most),
      make(
        'span',
        'names grow',
        make('span', '', nameOf(who)),
        remark && make('small', '', remark),
      ),
      number(requests),
    );
    return keyed([who, remark], row);
  });
}

/** @param {Decree[]} current */
export function showDecrees(current) {
  decrees = current;
  filterDecrees();
}

export function filterDecrees() {
  const filter = field('filter');
  const wanted = filter.value.trim().toLowerCase();
  if (decrees.length) filter.hidden = false;
  const found = decrees.filter(({ who, limit, reason }) =>
    [nameOf(who), who.api_key, limit ?? 'blocked', reason].join(' ').toLowerCase().includes(wanted),
  );
  const shown = found.slice(0, DECREES_SHOWN);
  const count = shown.length < decrees.length ? `${shown.length} of ${decrees.length}` : '';
  setText('decree-count', count);
  fill('decrees', shown.map(decreeRow), decrees.length ? 'None match.' : 'None are in force.');
}
