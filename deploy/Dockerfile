# From the project's root: docker build -f deploy/Dockerfile -t toolweir .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/toolweir && /opt/toolweir/bin/pip install --no-cache-dir '/source[postgres,s3]'

FROM python:3.12-slim
COPY --from=build /opt/toolweir /opt/toolweir
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --system --uid 10001 toolweir \
 && install -d -o toolweir -m 0700 /data \
 && install -d -o toolweir /keys/callers /keys/prometheus /keys/grafana /keys/postgres /keys/s3
USER 10001
# Off loopback, Toolweir starts only with a policy that has callers.
ENV PATH=/opt/toolweir/bin:$PATH \
    TOOLWEIR_HOST=0.0.0.0 \
    TOOLWEIR_DATA=/data \
    TOOLWEIR_POLICY=/etc/toolweir/policy.yaml
VOLUME /data
EXPOSE 8790
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8790/healthz', timeout=3)"]
ENTRYPOINT ["toolweir"]
CMD ["serve"]
