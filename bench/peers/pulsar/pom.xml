<!-- Only fetches the jars of Pulsar's broker, which bring BookKeeper and the WebSocket service. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>geminga</groupId>
  <artifactId>bench-pulsar</artifactId>
  <version>0</version>

  <properties>
    <pulsar.version>4.2.4</pulsar.version>
  </properties>

  <!-- The versions that Pulsar is released with. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
    </dependency>
  </dependencies>
</project>
