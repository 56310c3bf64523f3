# Sourced by the other scripts: works from the project's root, with a function to set up .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Modules are compiled on first use, which is quicker than all of them at install, and then kept.
unset PYTHONDONTWRITEBYTECODE

# Usage: install_quickly VENV PIP_ARGUMENTS... uv takes a fraction of pip's time, but reads none of
# its settings, so pip takes over where only a mirror can be reached.
install_quickly() {
    local bin=$1/bin
    shift
    "$bin/pip" install --quiet uv && "$bin/uv" pip install --quiet --python "$bin/python" "$@" || {
        echo "uv failed, so pip installs instead" >&2
        "$bin/pip" install --quiet --no-compile "$@"
    }
}

# Usage: install_into_venv ".[extras]". Installs again only if the dependencies have changed.
install_into_venv() {
    if [ ! -x .venv/bin/pip ]; then
        local python="${PYTHON:-python3}"
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "framefeed needs Python 3.11 or later; set PYTHON to such an interpreter" >&2
            exit 1
        }
        "$python" -m venv .venv
    fi
    local stamp
    stamp=".venv/installed-$({ echo "$1 $PWD"; cat pyproject.toml constraints.txt; } | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing $1 into .venv" >&2
        # uv keeps an installed torch, so pip may choose the build, such as one for the CPU alone.
        [ "$1" = . ] || .venv/bin/pip install --quiet --no-compile --no-deps -r constraints.txt
        install_quickly .venv --constraint constraints.txt --editable "$1"
        touch "$stamp"
    fi
}
