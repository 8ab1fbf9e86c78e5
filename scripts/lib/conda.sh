# shellcheck shell=bash
# Installs programs that Debian does not package, from conda-forge.

# need_conda PROGRAM=PACKAGE...: puts the programs on PATH, installing those that are missing.
need_conda() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/syncfleet/tools pair packages=() verb=create manager
  PATH=$PATH:$prefix/bin
  for pair; do
    command -v "${pair%%=*}" >/dev/null || packages+=("${pair#*=}")
  done
  [ ${#packages[@]} -gt 0 ] || return 0

  if ! manager=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Install micromamba or conda, or put these on PATH yourself: ${packages[*]}" >&2
    exit 1
  fi
  [ ! -d "$prefix/conda-meta" ] || verb=install
  echo "Installing from conda-forge into $prefix: ${packages[*]}" >&2
  "$manager" $verb --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
}
