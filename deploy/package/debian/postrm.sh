#!/bin/sh
# The users stay, and so do the weights that they own in /var/lib/flotilla.
set -eu
if [ "$1" = purge ]; then
  rm -f /etc/flotilla/secret /etc/systemd/system/*.wants/flotilla-router.service /etc/systemd/system/*.wants/flotilla-worker@*.service
  rmdir /etc/flotilla 2>/dev/null || true # the operator may have files there
fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
