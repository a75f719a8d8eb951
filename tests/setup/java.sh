# Java, and the driver of Pulsar's Java client. Exports TEST_JAVA_DRIVER, its class path.

JAVA_ADVICE="install JDK 17 or later and Maven (Debian: apt install default-jdk-headless maven), \
and let Maven reach its repository"

java_driver=$root/tests/clients/drivers/java
jars=$tools/java-driver/jars

java_is_usable() {
    has mvn && javac --release 17 --version &>/dev/null
}

find_java() {
    java_is_usable || { PATH=$1:$PATH java_is_usable && PATH=$1:$PATH; }
}

# conda-forge's Maven brings a JDK.
provide_java() {
    unset TEST_JAVA_DRIVER
    provide find_java "default-jdk-headless maven" maven "$tools/java" || return
    cmp -s "$java_driver/pom.xml" "$jars/installed.xml" && return
    say "Installing $java_driver/pom.xml in $jars"
    rm -rf "$jars"
    supervise env MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" mvn --quiet --batch-mode \
        --file "$java_driver/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$jars" &&
        cp "$java_driver/pom.xml" "$jars/installed.xml"
}

# compile_java_driver FOLDER [FLAG...]
compile_java_driver() {
    rm -rf "$1"
    javac -J-XX:TieredStopAtLevel=1 -proc:none --class-path "$jars/*" -d "$@" "$java_driver"/*.java
}

build_java_driver() {
    local classes=$scratch/java-driver
    check "the Java driver's build" compile_java_driver "$classes"
    has_failed "the Java driver's build" || export TEST_JAVA_DRIVER="$classes:$jars/*"
}
