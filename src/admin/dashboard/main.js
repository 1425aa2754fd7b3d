// Signing in, and keeping the page fresh.

import { knowLimits, search } from './caller.js';
import { byId, call, field, Refused, session } from './common.js';
import { showDecrees, showHealth, showStatus, showTop } from './overview.js';

/** @import { Decree, Status, Top } from './common.js' */

const REFRESH_MS = 1500;

/** @type {number | undefined} */
let timer;

/** @param {boolean} signedIn @param {string} [complaint] */
function showSignedIn(signedIn, complaint = '') {
  for (const id of ['console', 'sign-out']) byId(id).hidden = !signedIn;
  byId('sign-in').hidden = signedIn;
  byId('sign-in-error').textContent = complaint;
  if (!signedIn) byId('health').hidden = true;
}

/** @param {string} [message] */
function showBanner(message = '') {
  Object.assign(byId('banner'), { textContent: message, hidden: !message });
}

async function refresh() {
  clearTimeout(timer);
  if (!session.token()) return showSignedIn(false);
  try {
    /** @type {[Status, Top, Decree[]]} */
    const [status, top, decrees] = await Promise.all([
      call('status'),
      call('top'),
      call('overrides'),
    ]);
    showSignedIn(true);
    showBanner(
      status.incomplete
        ? `${status.incomplete}. Other instances may be missing, and changes cannot be stored.`
        : '',
    );
    byId('console').classList.remove('stale');
    showStatus(status);
    showTop(top, status.limits);
    showDecrees(decrees);
    knowLimits(status.limits);
  } catch (error) {
    if (error instanceof Refused && error.status < 500) {
      session.end();
      showBanner();
      return showSignedIn(false, `Not signed in: ${error.message}.`);
    }
    showHealth('refused', 'Disconnected');
    showBanner('Tidegate cannot be reached. This is what it last said; trying again…');
    byId('console').classList.add('stale');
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
byId('top-limit').addEventListener('change', refresh);
addEventListener('hashchange', start);
start();
