# Build from the repository's root: docker build -f deploy/compose/Dockerfile -t farhub .
ARG GO_IMAGE=golang:1.26-bookworm

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN CGO_ENABLED=0 go build -trimpath -o /out/bin/ \
      -ldflags "-s -w -X github.com/farhub-io/farhub/cmd/internal/cli.Release=${VERSION}" \
      ./cmd/hub ./cmd/dispatcher ./deploy/compose/stack \
 && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin /usr/local/bin
COPY --from=build --chown=65532:65532 /out/data /data
ENV PATH=/usr/local/bin FARHUB_DATA_DIR=/data
USER 65532:65532
EXPOSE 10000 10001/udp 10002
CMD ["hub", "serve"]
