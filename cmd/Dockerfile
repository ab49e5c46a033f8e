# `make image` compiles the binaries first, and gives their folder as the context.
FROM scratch
ARG TARGETARCH
COPY linux-${TARGETARCH}/failback linux-${TARGETARCH}/descheduler /
USER 65532:65532
ENTRYPOINT ["/failback"]
