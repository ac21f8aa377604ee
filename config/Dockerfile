# One replica. NOT RUN: this image has never been built.
#
#   docker build --file config/Dockerfile --tag mcp-durable .
#
# A stdio server runs inside the container, so add it, and its runtime, to this image.

FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE requirements-dev.lock ./
COPY mcp_durable mcp_durable
COPY receipts receipts
RUN python -m venv /opt/mcp-durable \
    && /opt/mcp-durable/bin/pip install --no-cache-dir --constraint requirements-dev.lock '.[postgres]'

FROM python:3.13-slim
COPY --from=build /opt/mcp-durable /opt/mcp-durable
RUN useradd --uid 10001 --create-home durable
USER 10001
WORKDIR /home/durable
# The catalog's path is part of each server's identity, so it is the same in every replica.
ENV PATH=/opt/mcp-durable/bin:$PATH \
    MCP_DURABLE_HOME=/home/durable/state \
    MCP_DURABLE_CONFIG=/etc/mcp-durable/catalog.json
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
ENTRYPOINT ["mcp-durable"]
CMD ["serve", "--http", "0.0.0.0:8000"]
