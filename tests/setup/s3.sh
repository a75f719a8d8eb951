# Starts an S3 server for this run alone: MinIO from conda-forge or, with no micromamba, moto from PyPI. Exports
# TEST_S3_URL, and TEST_S3_SECRET for the access key `geminga`.

S3_ADVICE="put minio on PATH, or install micromamba or Python so that this script can get a server"

find_minio() {
    minio=$(command -v minio) || minio=$1/minio
    "$minio" --version &>/dev/null
}

run_minio() {
    MINIO_ROOT_USER=geminga MINIO_ROOT_PASSWORD=$s3_secret MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        exec "$minio" server --address "127.0.0.1:$1" --certs-dir "$scratch/s3/certs" "$scratch/s3/data"
}

run_moto() {
    exec "$tools/moto/bin/moto_server" --host 127.0.0.1 --port "$1"
}

# Asks its own log, since whatever answers on the port might be another server.
s3_is_ready() {
    grep -qsE '^API: http|Running on http' "$scratch/s3.log"
}

start_s3() {
    local start=run_minio
    unset TEST_S3_URL TEST_S3_SECRET
    if ! find_minio "$tools/minio/bin" && ! { conda_install "$tools/minio" minio-server && find_minio "$tools/minio/bin"; }; then
        start=run_moto
        if ! make_venv "$tools/moto" "$setup/moto.txt"; then
            skip "the S3 tests" "$S3_ADVICE"
            return
        fi
    fi

    s3_secret=$(new_password)
    mkdir -m 700 "$scratch/s3"
    if ! serve "$scratch/s3.log" TERM "$start" s3_is_ready; then
        skip "the S3 tests" "the server did not start; its output says why"
        return
    fi

    say "S3 is on 127.0.0.1:$port"
    export TEST_S3_URL=http://127.0.0.1:$port TEST_S3_SECRET=$s3_secret
}
