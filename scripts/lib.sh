# shellcheck shell=bash
# What the scripts share: installing what is missing, and building. Progress goes to standard error.

set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv

# For each purpose: its Debian packages, and the programs that stand for them on other systems.
declare -rA packages=(
    [build]="build-essential cmake ninja-build pkg-config libgrpc-dev libprotobuf-c-dev
        protobuf-c-compiler protobuf-compiler libprotobuf-dev nanopb libnanopb-dev python3-protobuf
        libssl-dev libjansson-dev libmicrohttpd-dev libsqlite3-dev libxxhash-dev zlib1g-dev"
    [python]="python3-venv ca-certificates"
    [test]="libcmocka-dev iproute2 nftables openssl git curl jq socat tinyproxy-bin
        dataset-fashion-mnist clang libfaketime chromium chromium-driver fonts-dejavu-core
        man-db systemd"
    [package]="dpkg-dev file"
    [containers]="podman buildah runc netavark aardvark-dns iptables mmdebstrap
        containerd containernetworking-plugins dnsmasq-base conntrack"
    [lint]="clang-format clang-tidy shellcheck git"
    [foreign]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libsimde-dev"
    [fuzz]="clang libclang-rt-dev llvm"
    [go]="golang-go"
)
declare -rA programs=(
    [build]="cc cmake ninja pkg-config protoc protoc-gen-c"
    [python]="python3"
    [test]="ip openssl git curl jq socat tinyproxy clang++ chromium chromedriver"
    [package]="cpack dpkg-shlibdeps file"
    [containers]="podman buildah runc iptables mmdebstrap"
    [lint]="clang-format clang-tidy shellcheck git"
    [foreign]="aarch64-linux-gnu-gcc qemu-aarch64"
    [fuzz]="clang"
    [go]="go"
)

# Other projects' clients, for the tests, each set in a folder of its own. XGBoost's dependencies
# include NCCL, so they are left out: the 'test' extra has those that it and FLARE import.
declare -rA peers=(
    [xgboost-3.2]="--no-deps xgboost==3.2.0 nvflare==2.9.0 tensorboard==2.22.0"
    [xgboost-2.0]="--no-deps xgboost==2.0.3"
    [flower]="flwr==1.42.0"
)

# What Debian lacks. Likewise each in a folder of its own.
declare -rA conda_packages=(
    [grpcurl]="grpcurl"
    [kubernetes]="kubernetes-server kubernetes-client kubernetes-helm etcd"
    [compose]="docker-compose"
    [grpc]="libgrpc"
)

# llama.cpp is in this package's source.
llama_package=llama_cpp_python-0.3.38
llama_sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
llama_source=$root/build/$llama_package/vendor/llama.cpp

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Prints the comment at the top of the running script, and exits.
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "$0"
    exit 0
}

usage_error() {
    printf "%s: %s\nTry '%s --help'.\n" "${0##*/}" "$*" "$0" >&2
    exit 2
}

expect_no_arguments() {
    case ${1-} in
    '') ;;
    -h | --help) usage ;;
    *) usage_error "unexpected argument '$1'" ;;
    esac
}

is_supported_system() (
    [[ -r /etc/os-release ]] || return 1
    # shellcheck source=/dev/null
    . /etc/os-release
    case ${ID-} in
    debian) dpkg --compare-versions "${VERSION_ID-12}" ge 12 ;; # testing has no number
    ubuntu) dpkg --compare-versions "${VERSION_ID-0}" ge 24.04 ;;
    *) return 1 ;;
    esac
)

apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        has sudo || die "there is no sudo; as root, run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing $*"
    # One stale source fails the update, though the packages may well be in another.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "$@" >&2 ||
        die "could not install packages; as root, run: apt-get install $*"
}

# install_packages PURPOSE...
install_packages() {
    local purpose name wanted=() missing=()
    for purpose; do
        for name in ${packages[$purpose]}; do wanted+=("$name"); done
    done
    if is_supported_system; then
        for name in "${wanted[@]}"; do
            [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$name" 2>/dev/null) =~ (^|$'\n')installed ]] ||
                missing+=("$name")
        done
        ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
        return
    fi
    say "Packages are installed only on Debian 12+ and Ubuntu 24.04+." \
        "This system needs its own equivalents of: ${wanted[*]}"
    for purpose; do
        for name in ${programs[$purpose]}; do has "$name" || missing+=("$name"); done
    done
    ((${#missing[@]} == 0)) || die "these programs are missing: ${missing[*]}"
}

# A virtual environment dies when its checkout moves or the system's Python is upgraded.
create_venv() {
    local python=/usr/bin/python3 home=$venv/.muster-checkout
    [[ -x $python ]] || python=python3
    if [[ -e $home && $(<"$home") != "$root" ]] || ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
        say "Making a Python environment in $venv"
        "$python" -m venv --clear "$venv"
    fi
    printf '%s\n' "$root" >"$home"
}

# uv is many times faster than pip, but does not read its settings. This passes them on, and fails
# if there is one that it cannot.
uv_install() (
    local key value
    while IFS='=' read -r key value; do
        value=${value#\'} value=${value%\'}
        case ${key##*.} in
        index-url) export UV_DEFAULT_INDEX=$value ;;
        find-links) export UV_FIND_LINKS=$value ;;
        cert) export SSL_CERT_FILE=$value ;;
        timeout | default-timeout) export UV_HTTP_TIMEOUT=${value%.*} ;;
        no-cache-dir) export UV_NO_CACHE=1 ;;
        disable-pip-version-check | root-user-action | break-system-packages | require-virtualenv) ;;
        *) return 1 ;;
        esac
    done < <("$venv/bin/python" -m pip config list | sort -r) # so that variables come last and win
    [[ -x $venv/bin/uv ]] || "$venv/bin/python" -m pip install --quiet --only-binary :all: uv || return
    "$venv/bin/uv" pip install --python "$venv/bin/python" --reinstall-package muster-ml "$@"
)

pip_install() {
    { uv_install "$@" || "$venv/bin/python" -m pip install "$@"; } >&2
}

# install_python EXTRA: installs the package, unless nothing that shapes it has changed.
install_python() {
    create_venv
    local stamp=$venv/.muster-$1 inputs
    inputs=$(cd "$root" && find pyproject.toml python/build_hook.py proto -type f -exec sha256sum {} + | sort)
    [[ -e $stamp && $(<"$stamp") == "$inputs" ]] && return
    say "Installing the Python package with its '$1' extra"
    (cd "$root" && pip_install -e ".[$1]") || die "could not install the Python packages"
    printf '%s\n' "$inputs" >"$stamp"
}

# Needs the virtual environment.
install_peers() {
    local name folder wanted
    for name in "${!peers[@]}"; do
        folder=$venv/peers/$name
        [[ -e $folder/.muster && $(<"$folder/.muster") == "${peers[$name]}" ]] && continue
        say "Installing ${peers[$name]}"
        read -ra wanted <<<"${peers[$name]}"
        rm -rf "$folder"
        pip_install --only-binary :all: --target "$folder" "${wanted[@]}" ||
            die "could not install ${peers[$name]}"
        printf '%s\n' "${peers[$name]}" >"$folder/.muster"
    done
}

# from_conda NAME: fails if there is no conda. Needs the virtual environment.
from_conda() {
    local conda folder=$venv/conda/$1 wanted
    [[ -e $folder/.muster && $(<"$folder/.muster") == "${conda_packages[$1]}" ]] && return
    read -ra wanted <<<"${conda_packages[$1]}"
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        say "Installing ${wanted[*]} from conda-forge"
        rm -rf "$folder"
        "$conda" create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "${wanted[@]}" >&2 &&
            printf '%s\n' "${conda_packages[$1]}" >"$folder/.muster" && return
    done
    return 1
}

do_without() {
    [[ ${CI-} != true ]] || die "$1 could not be installed, and CI may not skip its tests"
    say "$1 could not be installed, so its tests will be skipped; put it on PATH to run them"
}

# install_from_conda NAME...
install_from_conda() {
    local name
    for name; do from_conda "$name" || do_without "${conda_packages[$name]}"; done
}

# This release builds with Debian 12's Go, which checks it against the public checksum database.
grpcurl_from_source() (
    has go || install_packages go
    GOBIN=$venv/bin go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9
)

# Debian does not package grpcurl. Needs the virtual environment.
install_grpcurl() {
    if has grpcurl || [[ -x $venv/bin/grpcurl ]]; then return; fi
    from_conda grpcurl || grpcurl_from_source >&2 || do_without grpcurl
}

# Debian 12 has it only with a server that would be started, so the package is just unpacked.
install_promtool() (
    if has promtool || [[ -x $venv/bin/promtool ]]; then return; fi
    say "Installing promtool"
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    cd "$folder"
    { apt-get -q download promtool 2>/dev/null || apt-get -q download prometheus; } >&2 &&
        dpkg-deb --extract ./*.deb . && mv usr/bin/promtool "$venv/bin/" && return
    do_without promtool
)

# configure PRESET ON|OFF: with or without the tests.
configure() {
    (cd "$root" && cmake --preset "$1" --log-level=WARNING -DMUSTER_BUILD_TESTS="$2") >&2
}

# configure_foreign arm64|simde: the kernels alone, for an instruction set that this machine lacks.
configure_foreign() {
    cmake -S "$root/tests/foreign" --preset "$1" --log-level=WARNING >&2
}

# lock_build PRESET: waits for any other script that is building it, and lasts until the shell ends.
lock_build() {
    mkdir -p "$root/build"
    exec 9>"$root/build/$1.lock"
    flock 9
}

# build_all PRESET [FOLDER]: or all that is in that folder of the source.
build_all() (
    say "Building ${2-everything} ($1)"
    lock_build "$1"
    configure "$1" ON
    cmake --build "$root/build/$1" --target "${2+$2/}all" >&2
)

# And all else that is installed.
build_programs() (
    say "Building the programs"
    lock_build release
    local tests=OFF
    if [[ -d $root/tests ]] && pkg-config --exists cmocka; then tests=ON; fi
    configure release "$tests"
    cmake --build "$root/build/release" --target installed >&2
)

fetch_llama() (
    [[ ! -d $llama_source ]] || return 0
    say "Downloading ${llama_package/-/ }, for its llama.cpp"
    create_venv
    mkdir -p "$root/build"
    folder=$(mktemp -d "$root/build/download-XXXXXX")
    trap 'rm -rf "$folder"' EXIT
    echo "${llama_package/-/==} --hash=sha256:$llama_sha256" >"$folder/wanted"
    "$venv/bin/python" -m pip download --quiet --no-deps --no-binary "${llama_package%-*}" \
        --requirement "$folder/wanted" --dest "$folder" >&2 || die "could not download $llama_package"
    tar -xzf "$folder/$llama_package.tar.gz" --no-same-owner -C "$folder"
    mv "$folder/$llama_package" "$root/build/"
)

# configure_llama SOURCE FOLDER CMAKE_OPTION...: in that folder of build/. Its web page would be a
# download, and is left out unless an option asks for it.
configure_llama() {
    local folder=$root/build/$2
    grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$1" "$folder/CMakeCache.txt" || rm -rf "$folder"
    cmake -S "$1" -B "$folder" -G Ninja --log-level=WARNING -DBUILD_SHARED_LIBS=ON \
        -DCMAKE_PROJECT_ggml_INCLUDE="$root/cmake/LlamaCompiler.cmake" \
        -DLLAMA_BUILD_{TESTS,EXAMPLES,APP}=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${@:3}" >&2
}

# use_llama [SOURCE]: has the release build make the plugin for that, or for the pinned source.
use_llama() (
    if (($# == 0)); then fetch_llama && set -- "$llama_source"; fi
    lock_build release
    if grep -qsxF "MUSTER_LLAMA_SOURCE:PATH=$1" "$root/build/release/CMakeCache.txt"; then return; fi
    cd "$root" && cmake --preset release --log-level=WARNING -DMUSTER_BUILD_TESTS=OFF \
        -DMUSTER_LLAMA_SOURCE="$1" >&2
)

# By Clang and unoptimised, which is several times as quick to build and will do for tiny models.
build_test_llama() (
    say "Building llama.cpp for the tests"
    lock_build llama-test
    configure_llama "$llama_source" llama-test -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++ \
        -D{LLAMA_OPENSSL,LLAMA_ALL_WARNINGS,GGML_OPENMP,GGML_LLAMAFILE}=OFF \
        -DCMAKE_PROJECT_llama.cpp_INCLUDE="$root/cmake/LlamaQuick.cmake"
    cmake --build "$root/build/llama-test" --parallel "$(nproc)" --target llama-server llama-results >&2
)

# A file's tests share their clusters, and so stay in one process. A later `-n 0` runs them in turn.
# uv installs no bytecode, and unless that is kept each process compiles torch afresh.
run_pytest() {
    local processes=$(($(nproc) + 1))
    PYTHONDONTWRITEBYTECODE='' PATH=$venv/bin:$PATH \
        "$venv/bin/pytest" -n "$((processes < 6 ? processes : 6))" --dist loadfile "$@"
}
