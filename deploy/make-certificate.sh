#!/bin/sh
# Writes the key pair that a cluster's scheduler, workers and clients share, valid for a year.
# Usage: make-certificate.sh [NEW_FOLDER]    (default: deploy/tls)
set -eu
folder=${1:-$(dirname "$0")/tls}

# Fails if the folder exists: a running cluster may depend on the key in it.
mkdir -m 700 -- "$folder"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj /CN=daskpca -keyout "$folder/tls.key" -out "$folder/tls.crt"
