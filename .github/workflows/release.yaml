# Publishes the images, the chart, the command line and the one-file install when a version is tagged.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  images:
    runs-on: ubuntu-latest
    permissions: {contents: read, packages: write}
    strategy:
      matrix:
        include:
          - {file: operator, name: reelproof-operator}
          - {file: worker, name: reelproof}
          - {file: worker-cuda, name: reelproof-cuda}
    steps:
      - uses: actions/checkout@v4
      - env: {TOKEN: "${{ github.token }}", FILE: "${{ matrix.file }}", NAME: "${{ matrix.name }}"}
        run: |
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" charts/reelproof/Chart.yaml
          image=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$NAME:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --file "docker/$FILE.Dockerfile" --tag "$image" .
          docker push "$image"
  chart:
    needs: images
    # The command line runs on this glibc and any newer.
    runs-on: ubuntu-22.04
    permissions: {contents: write, packages: write}
    steps:
      - uses: actions/checkout@v4
      - run: make archive
      - env: {GH_TOKEN: "${{ github.token }}"}
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,} version=${GITHUB_REF_NAME#v}
          sed -i "s|localhost/|$registry/|; s|gpuWorker: \"\"|gpuWorker: $registry/reelproof-cuda|" charts/reelproof/values.yaml
          helm package charts/reelproof
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "reelproof-$version.tgz" "oci://$registry/charts"
          sed '/^---/,$d' manifests/install.yaml >install.yaml
          helm template reelproof charts/reelproof --namespace reelproof-system >>install.yaml
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md install.yaml "reelproof-$version.tgz" dist/*-linux.tar.gz
