#!/bin/sh
# Nothing is started, nor restarted by an upgrade: that would reload every model of a fleet at once.
set -eu
if [ "$1" = configure ]; then /usr/share/flotilla/prepare.sh; fi
