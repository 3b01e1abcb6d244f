# Dask's settings inside the image: mutual TLS, with the key pair mounted at /tls.
# The certificate is its own authority, so only holders of the key can join the cluster.
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: /tls/tls.crt
      scheduler: &key-pair
        cert: /tls/tls.crt
        key: /tls/tls.key
      worker: *key-pair
      client: *key-pair
