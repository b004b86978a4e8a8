# HAProxy does not forward UDP, so this gives each hub one port of a range. Add it with
# COMPOSE_FILE=compose.yaml:compose.quic.yaml, and give edges every port of the range.
services:
  hub:
    ports: ["${FARHUB_EDGE_BIND:-0.0.0.0}:${FARHUB_QUIC_PORTS:-10011-10018}:10001/udp"]
