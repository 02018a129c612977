#!/bin/sh
# The first layer of both images: git, a user, and an environment with torch.
# The arguments go to `pip install`, and select the torch build.
set -eu
if ! grep -q '^torch==' "$PIP_CONSTRAINT"; then
  echo "constraints.txt does not pin torch; restore it, or the image would be unpinned" >&2
  exit 1
fi
apt-get update
apt-get install --yes --no-install-recommends ca-certificates git
rm -rf /var/lib/apt/lists/*
useradd --uid 10001 --user-group --create-home refexp
python3.14 -m venv /opt/venv
/opt/venv/bin/pip install --no-cache-dir "$@"
