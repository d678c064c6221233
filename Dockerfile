# Any image with python3 (3.14 or newer), its venv module and CA certificates will do.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
# The dependencies come first, so that a change to the code reuses their layer.
COPY constraints.txt ./
RUN python3 -m venv /opt/tensorside \
 && /opt/tensorside/bin/pip install --compile --requirement constraints.txt
COPY pyproject.toml README.md ./
COPY core core
COPY app app
RUN /opt/tensorside/bin/pip install --compile --constraint constraints.txt '.[s3]' \
 && /opt/tensorside/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
# Python's images ship the standard library without bytecode, and our user could not write any.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install --directory --owner 10001 --group 10001 --mode 0700 /data
COPY --from=build /opt/tensorside /opt/tensorside
ENV PATH=/opt/tensorside/bin:$PATH \
    TENSORSIDE_HOST=0.0.0.0 \
    TENSORSIDE_PORT=8000 \
    TENSORSIDE_DATA_DIR=/data
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
VOLUME /data
EXPOSE 8000
# The start period leaves time for a preload. Unlike urllib, http.client ignores http_proxy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python3", "-c", "\
import http.client, os, sys; \
service = http.client.HTTPConnection('127.0.0.1', int(os.environ['TENSORSIDE_PORT'])); \
service.request('GET', '/readyz'); \
sys.exit(service.getresponse().status != 200)"]
ENTRYPOINT ["tensorside"]
CMD ["serve"]
