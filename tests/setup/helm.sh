# Exports TEST_HELM, the program that lints and renders the chart. No Kubernetes is needed.

HELM_ADVICE="put Helm 3 or later on PATH (conda-forge: kubernetes-helm)"

find_helm() {
    TEST_HELM=$(PATH=$PATH:$1 command -v helm) && "$TEST_HELM" version &>/dev/null && export TEST_HELM
}

# Debian has no Helm.
provide_helm() {
    local folder=$tools/helm
    find_helm "$folder/bin" || { conda_install "$folder" kubernetes-helm=4.2 && find_helm "$folder/bin"; }
}
