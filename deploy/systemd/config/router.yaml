# Each flag of `flotilla router --help` is a key here.
cluster-secret-file: /etc/flotilla/secret

# The most time that running answers get when the router stops. Keep it under the unit's TimeoutStopSec.
drain-timeout: 1h

# To take workers from other machines:
#cluster-host: 0.0.0.0

# To serve other machines. Put FLOTILLA_API_KEY=KEY in /etc/flotilla/router.env first, with mode 600.
#host: 0.0.0.0

# Other routers of this fleet:
#join: [10.0.0.6]

# To keep out workers that would shrink the fleet's limit:
#min-model-len: 8192
# Or to let them take the requests that they can hold, under the largest worker's limit:
#length-policy: fit
