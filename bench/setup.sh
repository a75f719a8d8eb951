# Fetches jars and compiles the load generator, for bench/install and for the linters. Needs folders.sh, report.sh,
# processes.sh, packages.sh and java.sh from tests/setup.
# shellcheck shell=bash disable=SC2154

bench_tools=$tools/bench
generator_source=$root/bench/generator
generator=$bench_tools/generator

# fetch_jars POM FOLDER
fetch_jars() {
    provide find_java "default-jdk-headless maven" maven "$tools/java" || return
    cmp -s "$1" "$2/installed.xml" && return
    say "Installing $1 in $2"
    rm -rf "$2"
    supervise env MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" mvn --quiet --batch-mode --file "$1" \
        org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$2" >&2 && cp "$1" "$2/installed.xml"
}

# Clients only: no peer's server is among them.
provide_generator_jars() {
    fetch_jars "$generator_source/pom.xml" "$generator/jars"
}

# compile_generator FOLDER [FLAG...]
compile_generator() {
    rm -rf "$1"
    javac -J-XX:TieredStopAtLevel=1 --release 17 -proc:none --class-path "$generator/jars/*" -d "$@" \
        "$generator_source"/*.java
}
