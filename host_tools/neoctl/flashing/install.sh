#!/bin/sh
# Unpacks the payload that lies beside this script, and hands over to the Python in it. As root, on the Pi.
# It can be cut off anywhere and run again.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022

payload=$(cd "$(dirname "$0")" && pwd)
home=/opt/neo
kept=/var/lib/neo-setup

fail() {
    echo "$1" >&2
    exit 1
}

# is_sound FILE FOLDER
is_sound() {
    grep " $1\$" "$payload/SHA256SUMS" | (cd "$2" && sha256sum --check --status) 2>/dev/null
}

exec 9>/run/neo-install.lock
flock --nonblock 9 || fail "Another install is running here. Wait for it to end."

echo "Taking the node's secrets."
if is_sound secrets.tar.gz "$payload"; then
    install -d -m 700 $kept
    install -m 600 "$payload/secrets.tar.gz" $kept
    sync --file-system $kept
fi
is_sound secrets.tar.gz $kept || fail "secrets.tar.gz is damaged. Flash again, with --rebuild."
if [ -e "$payload/secrets.tar.gz" ]; then
    shred --iterations=1 "$payload/secrets.tar.gz"
    rm "$payload/secrets.tar.gz"
    sync --file-system "$payload"
fi

echo "Unpacking Python and the firmware."
if [ "$(readlink $home/current)" = a ]; then new=$home/b old=$home/a; else new=$home/a old=$home/b; fi
rm -rf $new
mkdir -p $new
for archive in python.tar.gz release.tar.gz; do
    is_sound $archive "$payload" || fail "$archive is damaged. Flash again, with --rebuild."
    tar --extract --gzip --file "$payload/$archive" --directory $new
done

echo "Installing."
# A 32-bit system has no loader for this Python, and $home/current does not lead to its own one yet.
set -- $new/python/bin/python3 -sPu -m agent_neo.installer $kept/secrets.tar.gz $new
[ ! -e $new/ld.so ] || set -- $new/ld.so "$@"
PYTHONPATH=$new/base/files "$@" 9>&-

rm -rf $kept $old "$payload/python.tar.gz" "$payload/release.tar.gz"
