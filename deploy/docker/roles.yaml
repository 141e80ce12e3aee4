# Added to compose.yaml, this has gpu0 compute prompts and gpu1 decode. See docs/deploying.md.
#
#   docker compose -f deploy/docker/compose.yaml -f deploy/docker/roles.yaml up --build
#
# An engine hands its caches to whoever asks, so it listens for that only on a network of the workers' own.
# For each further GPU, copy the entry of the role that needs it, and change its name and its alias.
services:
  gpu0:
    environment: {FLOTILLA_ROLE: prefill, FLOTILLA_TRANSFER_HOST: gpu0-transfer}
    networks: {default: {}, transfer: {aliases: [gpu0-transfer]}}

  gpu1:
    environment: {FLOTILLA_ROLE: decode, FLOTILLA_TRANSFER_HOST: gpu1-transfer}
    networks: {default: {}, transfer: {aliases: [gpu1-transfer]}}

networks:
  transfer:
    internal: true
