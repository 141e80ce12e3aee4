#!/bin/sh
# Gives the units their users, settings and cluster secret. Run it as root, where it was
# installed. It keeps whatever is there, and starts nothing.
set -eu
here=$(dirname "$0")
umask 022 # the units read these settings as other users

systemd-sysusers "$here/sysusers.conf"
mkdir -p /etc/flotilla
if [ ! -e /etc/flotilla/router.yaml ] && [ ! -e /etc/flotilla/worker.yaml ]; then
  cp -R "$here/config/." /etc/flotilla
fi
if [ ! -s /etc/flotilla/secret ]; then
  install -m 640 -g flotilla /dev/null /etc/flotilla/secret
  { od -An -N32 -tx1 /dev/urandom | tr -d ' \n' && echo; } >/etc/flotilla/secret
fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
