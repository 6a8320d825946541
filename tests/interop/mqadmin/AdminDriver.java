import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs any number of mqadmin's commands in one JVM. Argument: ADDRESS. */
public final class AdminDriver {
    public static void main(String[] args) {
        while (true) {
            Line.read().answer(command -> command.name().equals("resume") ? resume(args[0], command) : run(args[0], command));
        }
    }

    /** mqadmin tells of a failure only by what it prints. */
    private static Line run(String address, Line command) {
        PrintStream out = System.out, err = System.err;
        ByteArrayOutputStream printed = new ByteArrayOutputStream(), errors = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, UTF_8));
        System.setErr(new PrintStream(errors, true, UTF_8));
        try {
            MQAdminStartup.main((command.get("arguments") + " -n " + address).split(" "));
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
        if (errors.toString(UTF_8).contains("Exception")) return new Line("failed").with("error", errors.toString(UTF_8));
        return new Line("done").with("printed", printed.toString(UTF_8));
    }

    /** mqadmin has no command for this. */
    private static Line resume(String address, Line command) throws Exception {
        String user = command.get("user");
        DefaultMQAdminExt admin =
            new DefaultMQAdminExt(user == null ? null : new AclClientRPCHook(new SessionCredentials(user, command.get("secret"))));
        admin.setNamesrvAddr(address);
        admin.start();
        try {
            String topic = "TRANS_CHECK_MAX_TIME_TOPIC";
            var parked = admin.queryMessage(topic, command.get("key"), 1, 0, Long.MAX_VALUE).getMessageList().getFirst();
            return new Line("done").with("resumed", admin.resumeCheckHalfMessage(topic, ((MessageClientExt) parked).getOffsetMsgId()));
        } finally {
            admin.shutdown();
        }
    }
}
