# Sourced by the other scripts: installs what a build needs, and names the workspace.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}

# Tests pack the debug build, which they have already.
profile=${OVERHAND_PROFILE:-release}
built=$target/${profile/#dev/debug}

say() { printf '==> %s\n' "$*" >&2; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Takes pairs of a Debian package and a command that succeeds if the package is not needed.
need() {
    local missing=()
    while [ $# -gt 0 ]; do
        bash -c "$2" >/dev/null 2>&1 || missing+=("$1")
        shift 2
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        say "Please install your system's equivalents of these Debian packages: ${missing[*]}"
        exit 1
    fi
    say "Installing system packages with apt-get: ${missing[*]}"
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

need_build_tools() {
    command -v cargo >/dev/null || { say "Please install Rust 1.89 or later: https://rustup.rs"; exit 1; }
    need build-essential 'command -v cc && command -v c++ && command -v make' \
        autoconf 'command -v autoreconf' \
        automake 'command -v automake' \
        libtool 'command -v libtoolize' \
        libclang-dev 'compgen -G "/usr/lib/llvm-*/lib/libclang.so" || compgen -G "/usr/lib64/libclang.so" || [ -n "$LIBCLANG_PATH" ]' \
        libnuma-dev 'echo "#include <numa.h>" | cc -E -'
}

# Puts a Python that has the peers and linters on the PATH, or one of another name and requirements.
need_python() {
    need python3-venv 'python3 -c "import ensurepip, venv"'
    local venv=$target/${1:-venv} wanted=${2:-$root/tests/peers/requirements.txt}
    if ! cmp -s "$wanted" "$venv/requirements.txt"; then
        say "Installing Python packages into $venv"
        python3 -m venv "$venv"
        "$venv/bin/pip" install -q -r "$wanted" >&2
        cp "$wanted" "$venv/requirements.txt"
    fi
    PATH=$venv/bin:$PATH
}

build_release() {
    need_build_tools
    say "Building. The first build compiles UCX and Arrow, which takes about 10 minutes on 2 cores."
    cargo build --manifest-path "$root/Cargo.toml" --profile "$profile" --workspace --locked
}

# Copies the release build's UCX to a folder, from which it loads wherever that is moved.
copy_bundled_ucx() {
    need patchelf 'command -v patchelf'
    local ucx library
    ucx=$(dirname "$(ls -t "$built"/build/ucx1-sys-*/out/lib/libucp.so.0 | head -n 1)")
    mkdir -p "$1/ucx"
    cp -L "$ucx"/libuc[pstm].so.0 "$1"
    cp -L "$ucx"/ucx/*.so.0 "$1/ucx"
    # A minimal system lacks it.
    cp -L "$(ldd "$ucx/libucp.so.0" | awk '/libnuma/ { print $3 }')" "$1"
    for library in "$1"/*.so.* "$1"/ucx/*.so.*; do
        strip --strip-unneeded "$library"
        patchelf --set-rpath '$ORIGIN:$ORIGIN/..' "$library"
    done
}

# Copies Overhand's licences, and those of UCX, libnuma and every crate that it is built from.
copy_licences() {
    local name source
    mkdir -p "$1"
    cp "$root"/LICENSE-* "$1"
    cp -L "$(ls /usr/share/doc/libnuma1/copyright /usr/share/licenses/numactl-libs/* 2>/dev/null | head -n 1)" "$1/libnuma"
    cp -L /usr/share/common-licenses/LGPL-2.1 "$1" 2>/dev/null || true
    while read -r name; do
        for source in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name"; do
            [ -d "$source" ] || continue
            mkdir -p "$1/crates/$name"
            find "$source" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copy*' -o -iname 'notice*' \) -exec cp {} "$1/crates/$name" \;
            [ ! -f "$source/ucx/LICENSE" ] || cp "$source/ucx/LICENSE" "$1/UCX"
        done
    done < <(cargo tree --manifest-path "$root/Cargo.toml" --locked -p overhand -p overhand-python -e normal --prefix none | awk '{ print $1 "-" substr($2, 2) }' | sort -u)
}

# Takes a folder's name, and the packages of conda-forge to unpack in it unless that has been done.
need_conda() {
    local folder=$target/$1
    shift
    [ ! -d "$folder/bin" ] || return 0
    command -v micromamba >/dev/null || { say "Please install micromamba, which fetches $*."; exit 1; }
    say "Fetching conda-forge's $* into $folder"
    micromamba create -y -q -p "$folder" -c conda-forge "$@" >&2
}
