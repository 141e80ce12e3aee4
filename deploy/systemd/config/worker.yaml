# Each flag of `flotilla worker --help` is a key here, for all of this machine's workers.
# The secret must be the routers'.
cluster-secret-file: /etc/flotilla/secret

# The routers:
join: [127.0.0.1]
