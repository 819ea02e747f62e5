package peers;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.camel.CamelContext;
import org.apache.camel.Endpoint;
import org.apache.camel.Exchange;
import org.apache.camel.Producer;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.camel.support.ExpressionAdapter;

/**
 * The standard workload through Camel's aggregator, in memory. It prints messages a second.
 *
 * <p>Arguments: messages, and threads. An aggregator has one lock, so each thread gets its own, with its share of the
 * open groups.
 */
public final class CamelGroups {
    private static final AtomicLong RELEASED = new AtomicLong();
    private static final AtomicLong WRONG = new AtomicLong();
    private static volatile long warmAt;
    private static volatile long doneAt;

    private record Item(long group, long number, byte[] payload) {}

    private record Group(List<Item> items) {}

    private CamelGroups() {}

    public static void main(String[] arguments) throws Exception {
        long messages = Workload.messages(arguments[0]);
        int threads = Integer.parseInt(arguments[1]);
        long groups = messages / Workload.SIZE;
        // The clock starts after these, so neither the start-up nor the JIT's warm-up counts.
        long warmUp = groups / 3;

        CamelContext camel = new DefaultCamelContext();
        try {
            camel.setStreamCaching(false);
            camel.setMessageHistory(false);
            for (int thread = 0; thread < threads; thread++) {
                String from = "direct:" + thread;
                RouteBuilder.addRoutes(camel, route -> route.from(from)
                        .aggregate(new GroupOfItem(), CamelGroups::gather)
                        .completionSize(Workload.SIZE)
                        .completionTimeout(Workload.TIMEOUT.toMillis())
                        .completionTimeoutCheckerInterval(Duration.ofSeconds(1).toMillis())
                        .process(done -> check(done.getIn().getBody(Group.class).items(), warmUp, groups)));
            }
            camel.start();
            List<Thread> senders = new ArrayList<>();
            for (int thread = 0; thread < threads; thread++) {
                int first = thread;
                senders.add(new Thread(() -> send(camel.getEndpoint("direct:" + first), first, threads, messages)));
            }
            senders.forEach(Thread::start);
            for (Thread sender : senders) {
                sender.join();
            }
        } finally {
            camel.stop();
        }
        if (RELEASED.get() != groups || WRONG.get() > 0) {
            throw new IllegalStateException(RELEASED + " of " + groups + " groups, " + WRONG + " wrong");
        }
        System.out.println((groups - warmUp) * Workload.SIZE * 1e9 / (doneAt - warmAt));
    }

    /** It uses the producer itself, which spares a template's look-ups and events. */
    private static void send(Endpoint endpoint, int first, int step, long messages) {
        try (Producer producer = endpoint.createProducer()) {
            producer.start();
            for (long number = first; number < messages; number += step) {
                Exchange exchange = endpoint.createExchange();
                exchange.getIn().setBody(new Item(Workload.groupOf(number), number, new byte[Workload.PAYLOAD]));
                producer.process(exchange);
            }
        } catch (Exception cause) {
            throw new IllegalStateException(cause);
        }
    }

    private static Exchange gather(Exchange soFar, Exchange next) {
        Item item = (Item) next.getIn().getBody();
        if (soFar == null) {
            next.getIn().setBody(new Group(new ArrayList<>(Workload.SIZE)));
        }
        Exchange group = soFar == null ? next : soFar;
        ((Group) group.getIn().getBody()).items().add(item);
        return group;
    }

    private static void check(List<Item> items, long warmUp, long groups) {
        boolean right = items.size() == Workload.SIZE;
        for (int place = 0; place < items.size(); place++) {
            right &= items.get(place).number() == Workload.numberIn(items.get(0).group(), place);
        }
        if (!right) {
            WRONG.incrementAndGet();
        }
        long count = RELEASED.incrementAndGet();
        if (count == warmUp) {
            warmAt = System.nanoTime();
        } else if (count == groups) {
            doneAt = System.nanoTime();
        }
    }

    private static final class GroupOfItem extends ExpressionAdapter {
        @Override
        public Object evaluate(Exchange exchange) {
            return Long.toString(((Item) exchange.getIn().getBody()).group());
        }
    }
}
