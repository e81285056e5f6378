#!/bin/sh
# Boots a Debian guest with no network, in which check.py installs and tries the service.
# Usage, as root: run.sh PYTHON CACHE. Needs debootstrap, qemu-system-x86 and e2fsprogs.
set -eu
python=$1 cache=$2
here=$(cd "$(dirname "$0")" && pwd)
[ "$(id -u)" = 0 ] || { echo "Building the guest needs root." >&2; exit 2; }
mkdir -p "$cache"
if [ ! -d "$cache/root" ]; then
    rm -rf "$cache/partial"
    debootstrap --variant=minbase --include=systemd,systemd-sysv,udev,kmod,linux-image-amd64 \
        bookworm "$cache/partial"
    mv "$cache/partial" "$cache/root"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$python" -m build --outdir "$work" "$here/../.." > "$work/log" 2>&1 || { cat "$work/log"; exit 1; }

# The dependencies are installed outside the emulator, which is slow, and kept until they change.
# The environment lies in root's home, the hardest place for the service to reach.
prepared=$cache/prepared-$(sed -n '/^dependencies/,/^]/p; /^monitor = /p' "$here/../../pyproject.toml" | cksum | cut -d' ' -f1)
if [ ! -d "$prepared" ]; then
    cp -a "$cache/root" "$work/root"
    "$python" -m pip download --quiet --only-binary :all: --dest "$work/root/wheels" \
        "$(echo "$work"/*.whl)[monitor]" pyxdf
    rm "$work"/root/wheels/pilotd-*
    # Debian's Python is too old, so the guest gets a copy of this one, which must have a prefix of its own.
    cp -a "$(realpath "$("$python" -c 'import sys; print(sys.base_prefix)')")" "$work/root/opt/python"
    chroot "$work/root" /usr/bin/env -i sh -c \
        '/opt/python/bin/python3 -m venv /root/env && /root/env/bin/pip install --quiet --no-index --no-deps /wheels/* && rm -r /wheels'
    mv "$work/root" "$prepared"
fi

cp -al "$prepared" "$work/guest" 2> /dev/null || { rm -rf "$work/guest"; cp -a "$prepared" "$work/guest"; }
cp "$work"/*.whl "$here/check.py" "$work/guest/root/"
cp "$here/check.service" "$work/guest/etc/systemd/system/"
install -D -m 644 "$here/../../drivers/loopback.cfg" "$work/guest/etc/lsl_api/lsl_api.cfg"
mke2fs -q -t ext4 -d "$work/guest" "$work/disk" 4G

timeout --foreground 3600 qemu-system-x86_64 -cpu max -smp 2 -m 2048 -nic none -nographic -no-reboot \
    -kernel "$prepared"/boot/vmlinuz-* -initrd "$prepared"/boot/initrd.img-* \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
    -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.wants=check.service systemd.mask=serial-getty@ttyS0.service' \
    < /dev/null | tee "$cache/check.log"
grep -q '^ALL PASSED' "$cache/check.log"
