<View>
  <Text name="cells" value="$cells" />
  <Choices name="true_label" toName="cells" choice="single">
    <Choice value="a" alias="a" />
    <Choice value="b" alias="b" />
    <Choice value="c" alias="c" />
    <Choice value="(can't tell)" alias="?" />
  </Choices>
  <TextArea name="comment" toName="cells" placeholder="Comment" maxSubmissions="1" />
</View>
