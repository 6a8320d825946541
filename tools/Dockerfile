# docker build --file tools/Dockerfile --tag halfpipe .
# It needs tools/seccomp.json to run; see docs/operations.md.

FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=debuginfo cargo install --locked --path . --root /installed

FROM debian:trixie-slim
# The certificates are for https in --check-url.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm --recursive /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 --mode 700 /data
COPY --from=build /installed/bin/halfpipe /usr/local/bin/
USER 10001:10001
ENV HALFPIPE_DATA_DIR=/data HALFPIPE_HOST=0.0.0.0
VOLUME /data
EXPOSE 7400 7480 8081 9092 9876
ENTRYPOINT ["halfpipe"]
CMD ["serve"]
