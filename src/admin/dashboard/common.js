// The API's types, calling it, and building elements. Text is only ever set as text.

/** @typedef {Record<string, string>} Who One of ip, tenant, user and api_key. */
/** @typedef {Record<string, string>} Parts Further parts of a key. */
/** @typedef {{limit: string, needs: string}} Skipped */
/** @typedef {{admitted: number, refused: number, would_refuse: number}} Rates */
/** @typedef {{name: string, mode: string, concurrency: boolean, description: string, rates: Rates}} Limit */
/**
 * @typedef {{id: string, name: string, version: string, config_digest: string, started: number,
 *   redis_latency_ms: ?number, fallback: boolean, silent: boolean, draining: boolean,
 *   front_ends: string[], problems: string[],
 *   upstreams: {address: string, problem: string | null}[]}} Instance
 * @typedef {{id: string, name: string, last_seen: number}} Missing
 * @typedef {{store: string, incomplete: ?string, configs_differ: boolean, instances: Instance[],
 *   missing: Missing[], limits: Limit[], actor: {name: string, role: string}}} Status
 * @typedef {{who: Who, requests: number}} Ranked
 * @typedef {{minutes: number, limits: Record<string, {heaviest: Ranked[], most_refused: Ranked[]}>}} Top
 * @typedef {{who: Who, limit: ?string, reason: string, expires: number,
 *   numbers: ?{rate: ?string, burst: ?number, concurrency: ?number}}} Decree
 */

const TOKEN = 'tidegate-token';

export const session = {
  /** @returns {?string} */
  token: () => sessionStorage.getItem(TOKEN),
  /** @param {string} token */
  begin: (token) => sessionStorage.setItem(TOKEN, token),
  end: () => sessionStorage.removeItem(TOKEN),
};

/** From the last status. */
export const fleet = { limits: /** @type {Limit[]} */ ([]), canChange: false };

export class Refused extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(path, body) {
  // A header holds bytes, and `fetch` fails on anything else as if the network had.
  const token = (session.token() ?? '').replace(/\p{Cc}/gu, '?');
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const response = await fetch(`api/${path}`, {
    method: body ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${bytes}`, 'content-type': 'application/json' },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(8000),
  });
  const reply = await response.json();
  if (!response.ok) throw new Refused(response.status, reply.detail);
  return reply;
}

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof Refused ? error.message : 'Tidegate cannot be reached.';

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Writing the same text again would end a selection, and have an alert read out again.
 * @param {string} id @param {string} text
 */
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/** @param {string} className @param {() => void} action @param {Child[]} children */
export function button(className, action, ...children) {
  const element = make('button', className, ...children);
  element.type = 'button';
  element.onclick = action;
  return element;
}

/** @param {string} className @param {number} share */
export function bar(className, share) {
  const element = make('div', className);
  element.style.width = `${share * 100}%`;
  return element;
}

/**
 * Says what an element is about, so that `fill` never turns it into one about something else.
 * @param {unknown} key @param {HTMLElement} element
 */
export function keyed(key, element) {
  element.dataset.key = JSON.stringify(key);
  return element;
}

/**
 * Changes only what differs, which keeps the focus, selected text and a click that has begun.
 * @param {string} id @param {HTMLElement[]} rows @param {string} [whenEmpty]
 */
export function fill(id, rows, whenEmpty = '') {
  const list = byId(id);
  const hadFocus = list.contains(document.activeElement);
  patchChildren(list, rows.length ? rows : [make('p', 'empty', whenEmpty)]);
  // The keyboard carries on from here when its row has gone.
  list.tabIndex = -1;
  if (hadFocus && !list.contains(document.activeElement)) list.focus({ preventScroll: true });
}

/** @param {Node} node */
const keyOf = (node) => node.nodeName + (node instanceof HTMLElement ? node.dataset.key : '');

/** @param {Node} node */
const isInUse = (node) =>
  node.contains(document.activeElement) || getSelection()?.containsNode(node, true);

/** @param {Node} parent @param {ChildNode[]} wanted */
function patchChildren(parent, wanted) {
  const spare = [...parent.childNodes];
  const nodes = wanted.map((fresh) => {
    const nth = spare.findIndex((old) => keyOf(old) === keyOf(fresh));
    return nth < 0 ? fresh : patch(spare.splice(nth, 1)[0], fresh);
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, nth) => {
    // Moving a node takes its focus and selection, so the others make way for one in use.
    if (node.parentNode === parent && isInUse(node)) {
      while (parent.childNodes[nth] !== node) parent.childNodes[nth].remove();
    } else if (parent.childNodes[nth] !== node) {
      parent.insertBefore(node, parent.childNodes[nth] ?? null);
    }
  });
}

/** @param {ChildNode} old @param {ChildNode} fresh */
function patch(old, fresh) {
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    Object.assign(old, { className: fresh.className, title: fresh.title, onclick: fresh.onclick });
    old.style.width = fresh.style.width;
    patchChildren(old, [...fresh.childNodes]);
  } else if (old instanceof Element) {
    old.replaceChildren(...fresh.childNodes);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}

/** @param {Who} who */
export const isRange = (who) => Boolean(who.ip?.includes('/'));

/** @param {Who} who @param {Parts} [parts] @returns {string} */
export function nameOf(who, parts = {}) {
  const given = Object.entries(parts).map((pair) => pair.join('='));
  if (given.length) return `${nameOf(who)} with ${given.join(', ')}`;
  const [[kind, name]] = Object.entries(who);
  if (kind === 'api_key')
    return name.startsWith('sha256:') ? `key ${name.slice(7, 19)}…` : 'this key';
  if (kind === 'ip') return name.includes(':') && !isRange(who) ? `${name}/64` : name;
  return `${kind} ${name}`;
}

/** @param {number} units @param {string} unit */
export function amount(units, unit) {
  if (unit === 'dollars') {
    const style = { style: 'currency', currency: 'USD', maximumFractionDigits: 6 };
    return (units / 1e6).toLocaleString('en', /** @type {Intl.NumberFormatOptions} */ (style));
  }
  return units.toLocaleString('en') + (unit === 'requests' ? '' : ` ${unit.replace('_', ' ')}`);
}

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

/** @param {number} value */
export const number = (value) => compact.format(value < 10 ? value : Math.round(value));

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86400)} days`;
}

export const now = () => Date.now() / 1000;
