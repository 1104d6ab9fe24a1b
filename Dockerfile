FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The build has no .git to take a version from: pass --build-arg VERSION=v1.2.3.
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /out/stockgate ./cmd/stockgate && mkdir /out/data

# scripts/dist.sh reuses this stage for the archives.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/stockgate /usr/local/bin/stockgate
COPY --from=build --chown=65532:65532 /out/data /var/lib/stockgate
USER 65532:65532
# Mount a volume here to keep the audit log, and set audit.path to
# /var/lib/stockgate/audit.jsonl.
WORKDIR /var/lib/stockgate
VOLUME /var/lib/stockgate
EXPOSE 3307 9307
ENTRYPOINT ["/usr/local/bin/stockgate"]
CMD ["serve", "--config", "/etc/stockgate/config.yaml"]
