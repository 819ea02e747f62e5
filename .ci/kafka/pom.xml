<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the Apache Kafka that the tests run, and type-checks and lints their Client.java. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gatherer</groupId>
  <artifactId>kafka</artifactId>
  <version>0</version>
  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <kafka.version>4.3.1</kafka.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>2.21.2</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
  <build>
    <directory>../../target/kafka</directory>
    <sourceDirectory>../../tests/service/support</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <release>17</release>
          <includes><include>Client.java</include></includes>
          <compilerArgs><arg>-Xlint:all,-path,-classfile</arg><arg>-Werror</arg></compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <includes>Client.java</includes>
          <checkstyleRules>
            <module name="Checker">
              <module name="LineLength"><property name="max" value="120"/></module>
              <module name="TreeWalker">
                <module name="AvoidStarImport"/>
                <module name="ConstantName"/>
                <module name="EmptyBlock"/>
                <module name="LocalVariableName"/>
                <module name="MethodName"/>
                <module name="NeedBraces"/>
                <module name="StringLiteralEquality"/>
                <module name="UnusedImports"/>
                <module name="WhitespaceAfter"/>
              </module>
            </module>
          </checkstyleRules>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
