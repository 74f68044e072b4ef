package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

var environment *stream.Environment
var start = stream.OffsetSpecification{}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func text(each message.StreamMessage) string {
	return string(each.GetData()[0])
}

// A first id of 0 leaves the ids to the client.
func send(options *stream.ProducerOptions, id int64, bodies ...string) {
	producer := must(environment.NewProducer("events", options))
	confirms := producer.NotifyPublishConfirmation()
	var messages []message.StreamMessage
	for at, body := range bodies {
		messages = append(messages, amqp.NewMessage([]byte(body)))
		if id > 0 {
			messages[at].SetPublishingId(id + int64(at))
		}
	}
	check(producer.BatchSend(messages))
	for left := len(bodies); left > 0; {
		for _, status := range <-confirms {
			check(status.GetError())
			left--
		}
	}
	check(producer.Close())
}

func take(got chan string, count int) (taken []string) {
	for range count {
		taken = append(taken, <-got)
	}
	return taken
}

func read(options *stream.ConsumerOptions, count int) (*stream.Consumer, string) {
	got := make(chan string, 100)
	handle := func(context stream.ConsumerContext, each *amqp.Message) {
		got <- fmt.Sprintf("%d=%s", context.Consumer.GetOffset(), each.GetData())
	}
	consumer := must(environment.NewConsumer("events", handle, options.SetCRCCheck(true)))
	return consumer, strings.Join(take(got, count), " ")
}

func from(offset stream.OffsetSpecification) *stream.ConsumerOptions {
	return stream.NewConsumerOptions().SetOffset(offset)
}

func useSuperStream() {
	check(environment.DeclareSuperStream("orders", stream.NewBindingsOptions([]string{"eu", "us"})))
	routing := stream.NewSuperStreamProducerOptions(stream.NewKeyRoutingStrategy(text))
	producer := must(environment.NewSuperStreamProducer("orders", routing))
	for _, body := range []string{"eu", "us"} {
		check(producer.Send(amqp.NewMessage([]byte(body))))
	}
	got := make(chan string, 2)
	handle := func(context stream.ConsumerContext, each *amqp.Message) {
		got <- fmt.Sprintf("%s=%s", context.Consumer.GetStreamName(), each.GetData())
	}
	single := stream.NewSingleActiveConsumer(func(string, bool) stream.OffsetSpecification {
		return start.First()
	})
	options := stream.NewSuperStreamConsumerOptions().SetConsumerName("app")
	must(environment.NewSuperStreamConsumer("orders", handle, options.SetSingleActiveConsumer(single)))
	taken := take(got, 2)
	slices.Sort(taken)
	fmt.Println("partitions:", strings.Join(taken, " "))
}

func main() {
	port := must(strconv.Atoi(os.Args[1]))
	environment = must(stream.NewEnvironment(stream.NewEnvironmentOptions().SetPort(port)))
	limit := stream.NewStreamOptions().SetMaxLengthBytes(stream.ByteCapacity{}.GB(1))
	check(environment.DeclareStream("events", limit))
	send(stream.NewProducerOptions().SetProducerName("writer"), 1, "a", "b")
	send(stream.NewProducerOptions().SetProducerName("writer"), 2, "b", "c")
	gzip := stream.Compression{}.Gzip()
	send(stream.NewProducerOptions().SetSubEntrySize(2).SetCompression(gzip), 0, "d", "e")
	reader, all := read(from(start.First()).SetConsumerName("reader"), 5)
	fmt.Println("first:", all)
	fmt.Println("sequence:", must(environment.QuerySequence("writer", "events")))
	_, last := read(from(start.Offset(4)), 1)
	fmt.Println("from 4:", last)
	check(reader.StoreCustomOffset(2))
	fmt.Println("stored:", must(reader.QueryOffset()))

	for _, colour := range []string{"red", "blue"} {
		send(stream.NewProducerOptions().SetFilter(stream.NewProducerFilter(text)), 0, colour)
	}
	filter := stream.NewConsumerFilter([]string{"blue"}, false, func(*amqp.Message) bool { return true })
	_, blue := read(from(start.First()).SetFilter(filter), 1)
	fmt.Println("filtered:", blue)

	useSuperStream()
	check(environment.Close())
}
