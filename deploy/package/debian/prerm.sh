#!/bin/sh
set -eu
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl stop 'flotilla-worker@*.service' flotilla-router.service
fi
