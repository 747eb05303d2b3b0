#!/bin/sh
# certificates.sh HOST...: make the files that QEMU needs to migrate over TLS, in a folder for each
# host. Name each host as `hostname` does there, or as --migrate-uri will. A later run adds hosts.
set -eu
umask 077
new() { openssl req -x509 -days 3650 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@"; }

[ -e ca-key.pem ] || new -subj /CN=migration -keyout ca-key.pem -out ca-cert.pem
for host; do
  mkdir -p "$host"
  cp ca-cert.pem "$host"
  for role in server client; do
    new -subj "/CN=$host" -CA ca-cert.pem -CAkey ca-key.pem \
      -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:$host" \
      -keyout "$host/$role-key.pem" -out "$host/$role-cert.pem"
  done
done
