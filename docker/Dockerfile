# docker build -f docker/Dockerfile -t tensortide .
ARG BASE=python:3.13-slim

FROM ${BASE} AS source
# Redis is for compiling the services' kernels, and for the tests. It is not in the final image.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* && python3 -m venv /opt/tensortide
ENV PATH=/opt/tensortide/bin:$PATH PIP_NO_CACHE_DIR=1
# The kernels are compiled below instead, for a family of CPUs and not for this one.
ENV HATCH_BUILD_NO_HOOKS=true
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY src src

FROM source AS build
# Polars' usual runtime crashes on a CPU without AVX2.
# hadolint ignore=DL3013
RUN pip install --constraint requirements.lock ".[msk,protobuf]" "polars[rtcompat]" \
    && pip uninstall --yes pip setuptools polars-runtime-32 \
    && find /opt/tensortide -name tests -not -path "*/numpy/*" -prune -exec rm -r {} +
COPY docker/entrypoint docker/
RUN docker/entrypoint python -m tensortide_services.demo.precompile --services

FROM source AS test
# hadolint ignore=DL3013
RUN pip install --constraint requirements.lock ".[dev]"
COPY tests tests
CMD ["pytest", "tests/services"]

FROM ${BASE}
COPY --from=build /opt/tensortide /opt/tensortide
COPY docker/entrypoint docker/tensortide /usr/local/sbin/
RUN install -d -m 1777 /cache
ENV PATH=/usr/local/sbin:/opt/tensortide/bin:$PATH
USER 10001:10001
VOLUME /cache
EXPOSE 8000 9464
ENTRYPOINT ["tensortide"]
CMD ["--help"]
