"""What every JVM of the benchmark is started with."""

from ..programs import locate

# Without these, Netty and Pulsar's checksums fall back to slower code.
OPENED_PACKAGES = ("java.io", "java.lang", "java.nio", "java.util.zip", "jdk.internal.misc", "sun.net", "sun.nio.ch")


def java(class_path: str, *flags: str) -> list[str]:
    return [
        locate("java"),
        "--class-path",
        class_path,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_PACKAGES),
        "--enable-native-access=ALL-UNNAMED",
        "-XX:+AlwaysPreTouch",
        "-XX:+UseTransparentHugePages",
        "-XX:+PerfDisableSharedMem",
        # The warm-up watches these threads, so they must not come and go.
        "-XX:-UseDynamicNumberOfCompilerThreads",
        "-Djava.net.preferIPv4Stack=true",
        "-Djava.io.tmpdir=.",
        "-Dio.netty.tryReflectionSetAccessible=true",
        "-Dio.netty.leakDetection.level=disabled",
        "-Dslf4j.provider=org.slf4j.simple.SimpleServiceProvider",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *flags,
    ]
