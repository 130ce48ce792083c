# From the top of the repository:  docker build -f deploy/Dockerfile -t mountwarden .
# Both images need Node 20.19 or later, and the base's glibc must be no older than the builder's.
ARG BUILD_IMAGE=node:22-bookworm
ARG BASE_IMAGE=node:22-bookworm-slim

FROM ${BUILD_IMAGE} AS toolchain
RUN command -v g++ && command -v make && command -v cmake || \
    { apt-get update && apt-get install -y --no-install-recommends g++ make cmake; }
WORKDIR /src

# Only what compiles or runs. "*" leaves each version to the lock file.
FROM toolchain AS modules
# Such as --offline, or --registry=URL.
ARG NPM_FLAGS=
COPY package.json package-lock.json ./
RUN npm pkg delete scripts devDependencies peerDependencies peerDependenciesMeta \
      dependencies.cmake-js dependencies.node-addon-api && \
    npm pkg set 'dependencies.@kubernetes/client-node=*' \
      'devDependencies.typescript=*' 'devDependencies.@types/node=*' \
      'devDependencies.node-addon-api=*' 'devDependencies.node-api-headers=*' && \
    npm ci --ignore-scripts --no-audit --no-fund ${NPM_FLAGS}

# The slow step. It sees only headers and native/, so no other change repeats it.
FROM toolchain AS addon
COPY --from=modules /src/node_modules/node-addon-api include/
COPY --from=modules /src/node_modules/node-api-headers/include include/
COPY CMakeLists.txt ./
COPY native native
RUN cmake -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_JS_INC=/src/include && \
    cmake --build build --parallel "$(nproc)" && \
    strip --strip-unneeded build/mountwarden.node

FROM modules AS javascript
COPY tsconfig.json ./
COPY src src
RUN node_modules/.bin/tsc --declaration false --tsBuildInfoFile /tmp/tsbuildinfo && \
    chmod +x dist/cli/main.js

FROM modules AS runtime-modules
ARG NPM_FLAGS=
# doctor, sweep and guard need the Kubernetes client to ask an API server. `run` never loads it.
ARG KUBERNETES_CLIENT=true
RUN case "${KUBERNETES_CLIENT}" in \
      true) ;; \
      false) npm pkg delete dependencies.@kubernetes/client-node ;; \
      *) echo 'KUBERNETES_CLIENT must be true or false' >&2; exit 2 ;; \
    esac && \
    npm prune --omit=dev --ignore-scripts --no-audit --no-fund ${NPM_FLAGS}

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=mountwarden org.opencontainers.image.licenses=Apache-2.0
# For block volumes. Mounting itself runs no program.
RUN command -v blkid && command -v mkfs.ext4 && command -v mkfs.xfs || \
    { apt-get update && \
      apt-get install -y --no-install-recommends util-linux e2fsprogs xfsprogs && \
      rm -rf /var/lib/apt/lists/*; }
COPY --from=runtime-modules /src/node_modules /opt/mountwarden/node_modules
COPY --from=addon /src/build/mountwarden.node /opt/mountwarden/build/Release/
COPY --from=javascript /src/dist /opt/mountwarden/dist
COPY package.json LICENSE /opt/mountwarden/
# The check fails the build if the addon does not load on this base.
RUN ln -s /opt/mountwarden/dist/cli/main.js /usr/local/bin/mountwarden && mountwarden check /proc
ENTRYPOINT ["mountwarden"]
CMD ["run"]
