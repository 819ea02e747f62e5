<?xml version="1.0" encoding="UTF-8"?>
<!-- Type-checks and lints Windows.java and peers/, and builds the peers for jvm_peers.py. run.py compiles the Flink jobs by itself. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gatherer</groupId>
  <artifactId>compare</artifactId>
  <version>0</version>
  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.camel</groupId>
      <artifactId>camel-core</artifactId>
      <version>4.22.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.3.1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-streaming-java</artifactId>
      <version>2.3.0</version>
    </dependency>
  </dependencies>
  <build>
    <directory>../../target/java</directory>
    <sourceDirectory>.</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <release>17</release>
          <includes><include>Windows.java</include><include>peers/*.java</include></includes>
          <compilerArgs><arg>-Xlint:all,-path,-classfile</arg><arg>-Werror</arg></compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <includes>Windows.java,peers/*.java</includes>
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
