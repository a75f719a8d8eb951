# A tag such as v0.1.0 publishes the image, and drafts a release with the binaries, the SDK and the chart.
# Started by hand, it builds the same and publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.read.outputs.version }}
      image: ${{ steps.read.outputs.image }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag, the program, the SDK and the chart agree
        id: read
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          expect() { [[ $2 == "$version" ]] || { echo "::error::$1 has $2, and Cargo.toml has $version"; exit 1; }; }
          expect sdk/package.json "$(jq --raw-output .version sdk/package.json)"
          expect Chart.yaml "$(sed -n 's/^appVersion: //p' deploy/helm/geminga/Chart.yaml)"
          [[ $GITHUB_EVENT_NAME != push ]] || expect "the tag" "${GITHUB_REF_NAME#v}"
          printf 'version=%s\nimage=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  binary:
    needs: version
    strategy:
      matrix:
        # A binary needs the glibc that it was built on, or a later one.
        include:
          - { runner: ubuntu-22.04, platform: linux-amd64 }
          - { runner: ubuntu-22.04-arm, platform: linux-arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: geminga-${{ needs.version.outputs.version }}-${{ matrix.platform }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --bin geminga
      - name: Send a message through it
        timeout-minutes: 2
        run: .github/smoke-test target/release/geminga
      - run: tar --create --gzip --file "$NAME.tar.gz" LICENSE README.md --directory target/release geminga
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.platform }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  packages:
    needs: version
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: azure/setup-helm@v4
      - name: Pack the SDK
        working-directory: sdk
        run: npm ci --ignore-scripts && npm pack --pack-destination ..
      - name: Pack the chart, with this repository's image as its default
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" deploy/helm/geminga/values.yaml
          helm lint --strict deploy/helm/geminga
          helm package deploy/helm/geminga --destination chart
      - name: Tell the two apart, since they have the same name
        run: |
          for file in geminga-*.tgz; do mv "$file" "${file/geminga/geminga-sdk}"; done
          for file in chart/*.tgz; do mv "$file" "${file/chart\/geminga/geminga-chart}"; done
      - uses: actions/upload-artifact@v4
        with:
          name: release-packages
          path: geminga-*.tgz
          if-no-files-found: error

  # Each on a machine of its own kind, since Rust compiles far too slowly under emulation.
  image:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: amd64 }
          - { runner: ubuntu-24.04-arm, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      TAG: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag "$TAG" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Send a message through it
        timeout-minutes: 2
        run: docker run --rm --interactive --entrypoint bash "$TAG" -s geminga <.github/smoke-test
      - run: docker save --output image.tar "$TAG"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: image.tar

  publish:
    if: github.event_name == 'push'
    needs: [version, binary, packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      TAG: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.version }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: image-*
      - uses: actions/download-artifact@v5
        with:
          pattern: release-*
          path: release
          merge-multiple: true
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            docker load --input "image-$architecture/image.tar"
            docker push "$TAG-$architecture"
          done
          docker buildx imagetools create --tag "$TAG" "$TAG-amd64" "$TAG-arm64"
      - name: Draft the release
        working-directory: release
        run: |
          sha256sum geminga-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes --notes "Image: \`$TAG\`" ./*
