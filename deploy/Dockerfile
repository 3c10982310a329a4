# From the root of a checkout: docker build --file deploy/Dockerfile --tag agent-reach .
ARG PYTHON=3.13

FROM python:${PYTHON}-slim AS build
# The optional parts to install, such as redis,otel,mysql,soap.
ARG EXTRAS=redis,otel
COPY . /source
# As constraints, the lock file fixes each version and brings in no development tool.
RUN python -m venv /opt/reach \
    && /opt/reach/bin/pip install --no-cache-dir --constraint /source/requirements.lock "/source[${EXTRAS}]"

FROM python:${PYTHON}-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin reach \
    && install --directory --owner reach --mode 700 /var/lib/reach
COPY --from=build /opt/reach /opt/reach
# Mount a volume on /var/lib/reach: it is for what the audit log keeps outside the database.
ENV PATH=/opt/reach/bin:$PATH \
    REACH_AUDIT_CHECKPOINT_FILE=/var/lib/reach/checkpoints.jsonl \
    REACH_AUDIT_ARCHIVE_DIR=/var/lib/reach/archive
USER 10001
EXPOSE 8000
# For `web`. Worker and beat listen on nothing, so turn it off for them.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["reach"]
CMD ["web", "--host", "0.0.0.0"]
