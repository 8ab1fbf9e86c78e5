# shellcheck shell=bash
# Installs what the benchmarks need from PyPI and npm, under target/bench. Source needs.sh first.

toolbox=$PWD/target/bench
export PYTHONPYCACHEPREFIX=$toolbox/pycache

# python_env NAME REQUIREMENTS: makes the virtual environment $toolbox/NAME, unless it is up to date.
python_env() {
  local env=$toolbox/$1
  cmp -s "$2" "$env/requirements.txt" && return
  need venv
  echo "Installing $2 into $env" >&2
  python3 -m venv --clear "$env"
  "$env/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps --requirement "$2"
  cp "$2" "$env/requirements.txt"
}

# Node resolves imports from a file's own folder, so the peers are copied beside their packages.
node_env() {
  local env=$toolbox/node
  mkdir -p "$env"
  cp benches/peers/*.js benches/peers/*.json "$env"
  cmp -s "$env/package-lock.json" "$env/installed.json" && return
  need npm
  echo "Installing benches/peers/package-lock.json into $env" >&2
  (cd "$env" && npm ci --ignore-scripts --no-audit --no-fund --loglevel error >&2)
  cp "$env/package-lock.json" "$env/installed.json"
}

# graphile-worker needs Node.js 22.18, which is newer than Debian's.
need_recent_node() {
  local recent='const [major, minor] = process.versions.node.split("."); process.exit(major * 100 + +minor < 2218 ? 1 : 0)'
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/syncfleet/node manager
  node -e "$recent" 2>/dev/null && return
  PATH=$prefix/bin:$PATH
  [ ! -x "$prefix/bin/node" ] || return 0
  if ! manager=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Put Node.js 22.18 or later on PATH, or install micromamba or conda." >&2
    exit 1
  fi
  echo "Installing Node.js from conda-forge into $prefix" >&2
  "$manager" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge nodejs=24
}
