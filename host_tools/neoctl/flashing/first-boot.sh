#!/bin/sh
# cmdline.txt has systemd run this in place of a normal boot, until the installer takes it out of there.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
payload=$(dirname "$0")
log=/run/neo-firstboot.log

{
    # Trixie grows its root during this boot, and the stock one has too little room. Bookworm has no such unit.
    systemctl start systemd-growfs-root.service 2>/dev/null
    timeout 2h sh "$payload/install.sh" && touch /run/neo-installed
} 2>&1 | tee $log

[ -e /run/neo-installed ] || echo "FAILED. The board boots without its node, and tries again next time." >>$log
# Written once, since a power cut during any write can harm FAT.
cp $log "$payload/firstboot.log"
sync --file-system "$payload"
[ -e /run/neo-installed ] && exit 0

systemctl start --no-block multi-user.target
exit 1
