# Sourced by the other scripts: works from the project's root, with a function to set up .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Modules are compiled on first use, which is quicker than all of them at install, and then kept.
unset PYTHONDONTWRITEBYTECODE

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
        .venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable "$1"
        touch "$stamp"
    fi
}
