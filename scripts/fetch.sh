# Sourced after setup.sh: fetches other releases of UCX, and the parts of the RDMA guests.
# Everything is unpacked under the target folder. An installed UCX would be found by every later run.

# Unpacks Debian packages into a folder, which appears only once it is whole.
unpack_debian() {
    local folder=$1 package
    shift
    rm -rf "$folder.part"
    mkdir -p "$folder.part/debs"
    (cd "$folder.part/debs" && apt-get download -qq "$@" 2> >(grep -v unsandboxed >&2))
    for package in "$folder.part"/debs/*.deb; do dpkg-deb -x "$package" "$folder.part"; done
    rm -r "$folder.part/debs"
    mv "$folder.part" "$folder"
}

# Prints the path of a release's library: the bundled 1.12, Debian 12's 1.13, or conda-forge's.
ucx_library() {
    local folder=$target/ucx/$1
    mkdir -p "$target/ucx"
    case $1 in
        1.12)
            ls -t "$built"/build/ucx1-sys-*/out/lib/libucp.so.0 | head -n 1
            ;;
        1.13)
            if [ ! -d "$folder" ]; then
                say "Fetching Debian's libucx0"
                as_root apt-get update -qq >&2
                unpack_debian "$folder" 'libucx0=1.13.*' || return
            fi
            find "$folder" -name libucp.so.0
            ;;
        *)
            if [ ! -e "$folder/lib/libucp.so.0" ]; then
                command -v micromamba >/dev/null || { say "Please install micromamba, which fetches conda-forge's UCX."; return 1; }
                say "Fetching conda-forge's UCX $1"
                micromamba create -y -q -p "$folder" -c conda-forge "ucx=$1" >&2 || return
            fi
            echo "$folder/lib/libucp.so.0"
            ;;
    esac
}

# Unpacks QEMU, a kernel that has Soft-RoCE, BusyBox and the verbs drivers into a folder.
fetch_guest_parts() {
    [ ! -d "$1" ] || return 0
    say "Fetching QEMU, a kernel and the verbs drivers into $1"
    as_root apt-get update -qq
    local kernel lacking
    kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
    lacking=$(apt-get install -s --no-install-recommends qemu-system-x86 ibverbs-providers librdmacm1 |
        awk '$1 == "Inst" { print $2 }')
    unpack_debian "$1" $(printf '%s\n' $lacking "$kernel" busybox-static ibverbs-providers \
        qemu-system-{x86,common,data} seabios | sort -u)
}
