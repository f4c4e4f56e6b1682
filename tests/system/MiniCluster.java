import java.io.File;
import java.io.FileOutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** Runs HDFS and YARN on loopback, and writes their configuration to core-site.xml in the directory args[0]. */
public class MiniCluster {
  public static void main(String[] args) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    Configuration configuration = new YarnConfiguration();
    configuration.set("yarn.resourcemanager.bind-host", "127.0.0.1");
    configuration.set("yarn.nodemanager.bind-host", "127.0.0.1");
    configuration.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "16384");
    configuration.set("yarn.scheduler.capacity.root.queues", "default");
    configuration.set("yarn.scheduler.capacity.root.default.capacity", "100");
    configuration.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
    configuration.set("yarn.nodemanager.disk-health-checker.enable", "false");
    new MiniDFSCluster.Builder(configuration, new File(args[0], "hdfs")).build().waitActive();
    MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
    yarn.init(configuration);
    yarn.start();
    yarn.waitForNodeManagersToConnect(60_000);
    Configuration clientConfiguration = new Configuration(yarn.getConfig());
    clientConfiguration.unset("net.topology.node.switch.mapping.impl"); // a class that only the minicluster has
    File temporaryFile = new File(args[0], "core-site.tmp");
    try (FileOutputStream output = new FileOutputStream(temporaryFile)) {
      clientConfiguration.writeXml(output);
    }
    temporaryFile.renameTo(new File(args[0], "core-site.xml"));
    Thread.currentThread().join();
  }
}
