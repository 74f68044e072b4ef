# From the top of a clone: docker build -f deploy/Dockerfile -t parleymq:0.1.0 .
FROM debian:trixie-slim AS python
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 \
 && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev python3-pip
COPY . /source
RUN python3 -m venv --without-pip /opt/parleymq \
 && PARLEYMQ_COMPILE=1 python3 -m pip --python /opt/parleymq install --no-cache-dir /source
# Further packages to install, such as plugins.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || python3 -m pip --python /opt/parleymq install --no-cache-dir $PACKAGES

FROM python
COPY --from=build /opt/parleymq /opt/parleymq
RUN ln -s /opt/parleymq/bin/parleymq /usr/local/bin/ \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/parleymq parleymq \
 && install --directory --owner parleymq --group parleymq --mode 700 /var/lib/parleymq /etc/parleymq
# Kubernetes can check that a user is not root only if it is a number.
USER 10001:10001
WORKDIR /var/lib/parleymq
VOLUME /var/lib/parleymq
ENV PARLEYMQ_BIND=0.0.0.0
EXPOSE 5672 15672
ENTRYPOINT ["parleymq"]
CMD ["serve"]
