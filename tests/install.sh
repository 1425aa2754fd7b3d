# shellcheck shell=bash
# Sourced by the test scripts for `require`. Keep it within Bash 3.2, which macOS ships.

# Where releases disagree on a package's name, the first that apt knows is taken.
readonly PACKAGES='
program       apt                  homebrew
caddy         caddy                caddy
cc            build-essential      gcc
chromedriver  chromium-driver      chromedriver
chromium      chromium             chromium
curl          curl                 curl
faketime      faketime             libfaketime
haproxy       haproxy              haproxy
luacheck      lua-check            luacheck
nghttp        nghttp2-client       nghttp2
nginx         nginx                nginx
npx           npm                  node
openssl       openssl              openssl
prometheus    prometheus           prometheus
promtool      promtool,prometheus  prometheus
ps            procps               procps
python3       python3              python
python3-venv  python3-venv         python
redis-server  redis-server         redis
shellcheck    shellcheck           shellcheck
'

# Debian keeps nginx outside an ordinary user's PATH.
export PATH="$PATH:/usr/sbin"

# require PROGRAM...: installs those that are missing, or exits saying what to install.
require() {
  local program missing=()
  for program; do
    has "$program" || missing+=("$program")
  done
  ((${#missing[@]})) || return 0

  echo "Missing: ${missing[*]}" >&2
  if has apt-get && { ((EUID == 0)) || has sudo; }; then
    install_with_apt "${missing[@]}"
  elif has brew; then
    install_with_brew "${missing[@]}"
  fi

  for program in "${missing[@]}"; do
    has "$program" || give_up "${missing[@]}"
  done
}

# Installs ruff, mypy and the model SDKs in an environment of their own, and puts it on the PATH.
require_python_packages() {
  local wanted=tests/model_servers/requirements.txt folder=$PWD/target/python
  require python3
  if ! cmp -s "$wanted" "$folder/installed.txt"; then
    # Debian packages this part of Python's standard library separately.
    if ! python3 -c 'import ensurepip' 2>/dev/null && has apt-get; then
      install_with_apt python3-venv
    fi
    echo "Installing with pip, in $folder: $(xargs <"$wanted")" >&2
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$folder/installed.txt"
  fi
  export PATH="$folder/bin:$PATH"
}

install_with_apt() {
  local program package packages=()
  as_root apt-get update -qq || echo 'Carrying on with the package lists at hand.' >&2
  for program; do
    packages+=("$(apt_package "$program")")
  done

  echo "Installing with apt-get: ${packages[*]}" >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${packages[@]}"

  # Debian starts a server on installing it, and at every boot. The tests start their own.
  [[ -d /run/systemd/system ]] || return 0
  for package in "${packages[@]}"; do
    if systemctl --quiet is-enabled "$package.service" 2>/dev/null; then
      echo "Turning off the $package service, which the tests do not need." >&2
      as_root systemctl --quiet disable --now "$package.service"
    fi
  done
}

install_with_brew() {
  local program packages=()
  for program; do
    packages+=("$(lookup "$program" 3)")
  done
  echo "Installing with Homebrew: ${packages[*]}" >&2
  brew install "${packages[@]}"
}

give_up() {
  local program
  echo 'Please install these and run this again:' >&2
  for program; do
    has "$program" || echo "  $program (Debian package: $(apt_package "$program"))" >&2
  done
  exit 1
}

apt_package() {
  local package candidates
  IFS=, read -ra candidates <<<"$(lookup "$1" 2)"
  for package in "${candidates[@]}"; do
    [[ $(apt-cache show "$package" 2>/dev/null) ]] && break
  done
  echo "$package"
}

# lookup PROGRAM COLUMN
lookup() {
  awk -v program="$1" -v column="$2" '$1 == program { print $column }' <<<"$PACKAGES"
}

has() {
  command -v "$1" >/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
