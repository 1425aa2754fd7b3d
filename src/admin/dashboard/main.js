// Signing in, and keeping the page fresh.

import { refreshCaller, search } from './caller.js';
import { block } from './changes.js';
import { byId, call, field, fleet, Refused, session, setText } from './common.js';
import { filterDecrees, showDecrees, showHealth, showStatus, showTop } from './overview.js';

/** @import { Decree, Status, Top } from './common.js' */

const REFRESH_MS = 1500;

/** @type {number | undefined} */
let timer;
let latestRefresh = 0;

/** @param {boolean} signedIn @param {string} [complaint] */
function showSignedIn(signedIn, complaint = '') {
  for (const id of ['console', 'actor', 'sign-out']) byId(id).hidden = !signedIn;
  byId('sign-in').hidden = signedIn;
  byId('sign-in-error').textContent = complaint;
  if (signedIn) return;
  byId('health').hidden = true;
  /** @type {HTMLDialogElement} */ (byId('dialog')).close();
}

/** @param {string} [message] */
function showBanner(message = '') {
  setText('banner', message);
  byId('banner').hidden = !message;
}

async function refresh() {
  clearTimeout(timer);
  if (!session.token()) return showSignedIn(false);
  const own = ++latestRefresh;
  try {
    /** @type {[Status, Top, Decree[]]} */
    const [status, top, decrees] = await Promise.all([
      call('status'),
      call('top'),
      call('overrides'),
    ]);
    if (own !== latestRefresh) return;
    const { name, role } = status.actor;
    Object.assign(fleet, { limits: status.limits, canChange: role !== 'viewer' });
    setText('actor', `Signed in as ${name} (${role})`);
    byId('block').hidden = !fleet.canChange;
    showSignedIn(true);
    showBanner(
      status.incomplete
        ? `${status.incomplete}. Other instances may be missing, and a block holds on this instance alone until Redis is back.`
        : '',
    );
    byId('console').classList.remove('stale');
    showStatus(status);
    showTop(top);
    showDecrees(decrees);
    await refreshCaller();
  } catch (error) {
    if (own !== latestRefresh) return;
    if (error instanceof Refused && error.status < 500) {
      session.end();
      showBanner();
      const complaint = error.status === 401 ? 'Wrong token.' : `Not signed in: ${error.message}.`;
      return showSignedIn(false, complaint);
    }
    showHealth('refused', 'Disconnected');
    showBanner('Tidegate cannot be reached. This is what it last said; trying again…');
    byId('console').classList.add('stale');
    byId('sign-out').hidden = false;
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

/** A link can carry the token in its fragment, which is never sent, and is not kept in the history. */
function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (token) {
    session.begin(token);
    history.replaceState(null, '', location.pathname);
  }
  refresh();
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  session.begin(field('token').value.trim());
  field('token').value = '';
  refresh();
});
byId('sign-out').addEventListener('click', () => {
  session.end();
  location.reload();
});
byId('search').addEventListener('submit', (event) => {
  event.preventDefault();
  search();
});
// Parts describe one caller, and must not carry over to the next.
for (const id of ['kind', 'name']) {
  byId(id).addEventListener('input', () => {
    field('parts').value = '';
  });
}
byId('block').addEventListener('click', () => block());
byId('filter').addEventListener('input', filterDecrees);
addEventListener('changed', refresh);
byId('top-limit').addEventListener('change', refresh);
addEventListener('hashchange', start);
start();
